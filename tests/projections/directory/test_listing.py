"""Tests what a user is told about a name that fits several agents."""

import re

import pytest

import retinue
from retinue.projections.directory.listing import CHOICES_LISTED
from support.script import Script


async def choices(store, name):
    with retinue.read(store) as reader, pytest.raises(retinue.InvalidInput) as raised:
        reader.agent(name)
    return str(raised.value).split("\n")


async def test_the_choices_are_listed_newest_first_with_ids_that_work(store):
    async with retinue.open(store, model=Script()) as engine:
        monday, tuesday = await engine.root("monday"), await engine.root("tues\nday")
        made = [await root.delegate("Go.", label="fix") for root in (monday, tuesday, monday)]
    first, *lines = await choices(store, "fix")
    assert first == "'fix' names several agents. Give one of these ids in its place:"
    form = r"  (\w{8})  \d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ  completed +in the tree '(.*)'"
    ids, trees = zip(*(re.fullmatch(form, line).groups() for line in lines), strict=True)
    assert trees == ("monday", r"tues\nday", "monday")
    with retinue.read(store) as reader:
        assert [reader.agent(each).id for each in ids] == [each.agent_id for each in made[::-1]]


async def test_the_list_is_bounded_and_a_prefix_gets_labels(path):
    async with retinue.open(path, model=Script()) as engine:
        lead = await engine.root("lead")
        made = [(await lead.delegate("Go.", label="fix")).agent_id for _ in range(17)]
    _, *listed, last = await choices(path, "fix")
    assert (len(listed), listed[0].split()[0]) == (CHOICES_LISTED, made[-1][:8])
    assert last == "  and 7 older, which `retinue agents` lists"
    starts = [each[0] for each in made]
    lines = await choices(path, max(starts, key=starts.count))
    assert sum("'fix', in the tree 'lead'" in line for line in lines) >= 2
