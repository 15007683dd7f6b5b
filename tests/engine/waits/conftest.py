"""Makes tools rest quickly in these tests, and checks each test's store afterwards."""

from pathlib import Path

import pytest

from support.branches import assert_sound
from support.waiting import quick_rest  # noqa: F401


@pytest.fixture(autouse=True)
def sound_store(path, quick_rest):  # noqa: F811
    yield
    if Path(path).exists():
        assert_sound(path)
