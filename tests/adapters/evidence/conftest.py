"""A store with three trees, a key, a checkpoint and a signed export, which no test changes."""

import asyncio
from types import SimpleNamespace

import pytest

import retinue
from support.evidence import fill_shop, new_key


@pytest.fixture(scope="session")
def shop(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shop")
    store, checkpoint, file = (folder / name for name in ("shop.db", "monday.jsonl", "north.jsonl"))
    roots = asyncio.run(fill_shop(str(store), "north", "south", "west"))
    key, public_key = new_key(folder / "key")
    with retinue.read(store) as reader:
        reader.checkpoint(checkpoint, sign=key)
        written = reader.export_tree("north", file, sign=key, checkpoint=checkpoint)
    return SimpleNamespace(
        store=str(store),
        roots=roots,
        key=key,
        public_key=public_key,
        checkpoint=checkpoint,
        file=file,
        written=written,
    )
