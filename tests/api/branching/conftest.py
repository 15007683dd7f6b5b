import pytest

from support.branches import Shop


@pytest.fixture
def into(tmp_path):
    return str(tmp_path / "branch.db")


@pytest.fixture
def shop_log(tmp_path, monkeypatch):
    monkeypatch.setenv("SHOP_LOG", str(tmp_path / "shop.log"))


@pytest.fixture
async def shop(path, tmp_path, shop_log):
    return await Shop(path, tmp_path).record()
