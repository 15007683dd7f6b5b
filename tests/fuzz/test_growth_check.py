"""Tests that the check of growth tells quadratic functions from linear functions."""

import itertools
import re

import pytest

from support import growth
from support.growth import Shape, grows_too_fast


def test_a_quadratic_function_is_caught():
    assert grows_too_fast(re.compile("a+b").search, Shape().text, 1000)


@pytest.mark.parametrize("slow_call", range(20))
@pytest.mark.parametrize("power", [1, 2])
def test_one_measurement_on_a_shared_core_does_not_decide(monkeypatch, power, slow_call):
    calls = itertools.count()

    def seconds(function, size):
        return size**power * (3 if next(calls) == slow_call else 1)

    monkeypatch.setattr(growth, "_seconds", seconds)
    assert grows_too_fast(None, int) == (power == 2)


def test_a_linear_function_passes_however_slow_it_is():
    assert not grows_too_fast(lambda text: [sum(range(50)) for _ in text], Shape().text)


def test_a_single_jump_in_cost_is_not_confirmed():
    assert not grows_too_fast(lambda text: sum(range(10**6 * (len(text) > 2000))), Shape().text)


def test_a_shape_nests_and_numbers_its_units():
    assert Shape("<", "(§", "x", ")", ">").text(14) == "<(00000(00001x))>"
