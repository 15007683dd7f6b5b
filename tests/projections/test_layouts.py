"""Tests that the versions of projections and snapshots follow the layout of the stored data."""

from dataclasses import make_dataclass
from typing import Literal, NamedTuple

import pytest
from pydantic import PositiveInt, create_model

from retinue.projections.layouts import shape_of

pytestmark = pytest.mark.contract("FMT-3")


def stored(name="Entry", field="count", kind=int, default=0, states=("open", "shut"), inner="at"):
    class Row(NamedTuple):
        state: Literal[states] = "open"

    nested = create_model(f"{name}Part", **{inner: (PositiveInt | None, None)})
    return make_dataclass(name, [("parts", list[nested]), ("row", Row), (field, kind, default)])


@pytest.mark.parametrize(
    "change",
    [{"field": "total"}, {"kind": float}, {"default": 1}, {"states": ("open",)}, {"inner": "to"}],
    ids=str,
)
def test_any_change_to_a_field_is_another_layout(change):
    assert shape_of(stored(**change)) != shape_of(stored())


def test_the_name_of_a_class_and_the_order_of_choices_are_no_part_of_a_layout():
    assert shape_of(stored(name="Summary", states=("shut", "open"))) == shape_of(stored())
