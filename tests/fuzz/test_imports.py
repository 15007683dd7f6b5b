"""Fuzzes the importers with damaged and with repeated records of the sample logs."""

import json
import random
from contextlib import suppress
from functools import partial
from pathlib import Path

import pytest

import retinue
from retinue.adapters.importers.finding import LogSearch
from support.fuzzing import ROUNDS, SEED
from support.growth import grows_too_fast
from support.logs import CASES, copy_of, imported, records_of, write_records

pytestmark = pytest.mark.slow

ODD_VALUES = (
    *(None, True, 0, -1, 10**30, 10**400, 1e308, float("nan"), float("inf"), [], {}, [[]], [{}]),
    *("", "\0", "\ud800", "a" * 5000, "0001-01-01T00:00:00+23:59", "9999-12-31T23:59:59-23:59"),
    *("[" * 5000, "[]", '{"target": 1, "agent_id": [], "description": {}}', {"type": "text"}),
    json.loads("[" * 300 + "]" * 300),
)


def places(value):
    """Yields each container in a JSON value, once with each of its keys."""
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])


def damage(chance, records):
    """Replaces a few values with odd values, or with texts from elsewhere in the records."""
    everywhere = list(places(records))
    texts = [holder[key] for holder, key in everywhere if isinstance(holder[key], str)]
    # Most values are in large tables that no importer reads, so each key gets the same chance.
    by_key = {}
    for holder, key in everywhere:
        by_key.setdefault(key, []).append(holder)
    for key in chance.choices(list(by_key), k=8):
        chance.choice(by_key[key])[key] = chance.choice(chance.choice((ODD_VALUES, texts)))
    return records


def translate(folder):
    search = LogSearch([folder])
    for file in search.files:
        search.look_into(file)
    return [list(log.items()) for log in search.logs({})]


@pytest.mark.parametrize("case", CASES)
def test_a_damaged_log_is_imported_into_a_sound_store(case, tmp_path):
    for number in range(2 * ROUNDS):
        chance, logs = random.Random(f"{SEED} {case} {number}"), tmp_path / str(number)
        for file in copy_of(case, logs):
            write_records(file, damage(chance, records_of(file)))
        with suppress(retinue.NotFound):  # The damage may have left no recognisable log.
            imported(store := str(logs / "store.db"), logs)
        if Path(store).exists():
            with retinue.read(store) as reader:
                assert reader.verify().problems == ()


def with_repeats(case, parent, share, width, count):
    """Copies a sample, with a few records of each file repeated, and returns the copy's folder."""
    for file in copy_of(case, folder := parent / str(count)):
        records = records_of(file)
        start = int(share * len(records))
        write_records(
            file, records[:start] + records[start : start + width] * count + records[start:]
        )
    return folder


@pytest.mark.contract("FLT-4")
@pytest.mark.parametrize("case", CASES)
def test_repeated_records_are_read_in_linear_time(case, tmp_path):
    chance = random.Random(f"{SEED} {case}")
    for _ in range(ROUNDS):
        share, width = chance.random(), chance.randint(1, 4)
        make = partial(with_repeats, case, tmp_path, share, width)
        assert not grows_too_fast(translate, make, 30), (share, width)
