"""A group of attributes stands for its fields in a rule's signature."""

import inspect

import pytest

from dl4py.library.attributes import Attributes, flattened


class Window(Attributes):
    size: int
    stride: int = 1


class Padded(Window):
    padding: int = 0


def rule(x, *, first: int = 7, window: Padded, last: int = 9):
    return x, first, window, last


def test_the_fields_take_the_place_of_their_group():
    assert str(inspect.signature(flattened(rule))) == (
        "(x, *, first: int = 7, size: int, stride: int = 1, padding: int = 0, last: int = 9)"
    )


def test_a_call_by_fields_reaches_the_rule_as_a_group():
    assert flattened(rule)("x", size=3, padding=2, last=4) == ("x", 7, Padded(size=3, padding=2), 4)


def test_a_missing_field_is_not_filled_in():
    with pytest.raises(TypeError, match="size"):
        flattened(rule)("x")
