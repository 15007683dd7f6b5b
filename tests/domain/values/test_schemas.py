"""Tests which changes to an output type count as mere wording."""

from enum import Enum
from typing import Literal

import pytest
from pydantic import Field, TypeAdapter, create_model

from retinue.domain.values.schemas import differ_only_in_wording

pytestmark = pytest.mark.contract("SVC-4")


def finding(name="Finding", doc=None, source="Source", source_doc=None, about=None, **changed):
    inner = create_model(source, __doc__=source_doc, url=(str, ...))
    level = Enum(f"Level{source}", {"LOW": "low"}, type=str)
    fields = {
        "title": (str, Field(description=about, title=about)),
        "description": (list[inner], ...),
        "level": (level | None, None),
        "extra": (dict, {"title": "kept"}),
    }
    return TypeAdapter(create_model(name, __doc__=doc, **fields | changed)).json_schema()


@pytest.mark.parametrize(
    "reworded",
    [{"doc": "New."}, {"name": "Claim"}, {"source": "Zebra"}, {"source_doc": "."}, {"about": "A"}],
)
def test_docstrings_titles_and_class_names_are_wording(reworded):
    assert finding() != finding(**reworded)
    assert differ_only_in_wording(finding(), finding(**reworded))


@pytest.mark.parametrize(
    "changed",
    [
        {"title": (int, ...)},
        {"title": (str, "")},
        {"description": (list[create_model("Source", url=(int, ...))], ...)},
        {"extra": (dict, {"title": "other"})},
        {"level": (Literal["title"], ...)},
        {"more": (str, ...)},
    ],
)
def test_a_field_that_is_named_like_wording_or_a_default_is_not_wording(changed):
    assert not differ_only_in_wording(finding(), finding(**changed))


def test_no_schema_differs_from_any_schema():
    assert differ_only_in_wording(None, None)
    assert not differ_only_in_wording(None, {"title": "Anything"})


def test_a_recursive_type_may_be_renamed():
    def tree(name):
        node = {"type": "array", "items": {"$ref": f"#/$defs/{name}"}}
        return {"$defs": {name: node}, "$ref": f"#/$defs/{name}"}

    assert differ_only_in_wording(tree("Tree"), tree("Node"))
