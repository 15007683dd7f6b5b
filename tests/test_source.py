"""Tests the rules of CONTRIBUTING.md that keep the source easy to read."""

import ast
from collections import defaultdict

import pytest

from support.docs import PROJECT

FOLDERS = ("api", "scenarios", "adapters", "engine", "projections", "domain")


@pytest.fixture(scope="module")
def modules():
    files = [file for folder in FOLDERS for file in (PROJECT / folder).rglob("*.py")]
    return {str(file.relative_to(PROJECT)): ast.parse(file.read_text()) for file in files}


def type_names(module):
    for node in module.body:
        if isinstance(node, ast.ClassDef):
            yield node.name
        elif isinstance(node, ast.AnnAssign) and ast.unparse(node.annotation) == "TypeAlias":
            yield node.target.id


def test_no_two_types_share_a_name(modules):
    places = defaultdict(list)
    for path, module in modules.items():
        for name in type_names(module):
            places[name].append(path)
    assert "UnitOfWork" in places
    assert {name: paths for name, paths in places.items() if len(paths) > 1} == {}


def test_every_module_and_class_has_a_docstring(modules):
    assert [
        (path, getattr(node, "name", ""))
        for path, module in modules.items()
        for node in (module, *module.body)
        if isinstance(node, ast.Module | ast.ClassDef) and not ast.get_docstring(node)
    ] == []
