"""The manual says what the table holds, and no op of libnd4j's is missing without a reason."""

import re

import pytest
from support.manual import DOCS, INTRODUCTION, PAGES

from dl4py import UnsupportedError, nd4j
from dl4py.library.left_out import LEFT_OUT
from dl4py.library.table import OPS

ABSENT = {name for names in LEFT_OUT.values() for name in names}


@pytest.fixture
def inventory(corpus):
    text = (corpus.parent / "reference" / "dl4j-inventory.md").read_text()
    names = set(re.findall(r"\w+", re.search(r"## libnd4j named ops .*\n\n(.*)", text)[1]))
    assert len(names) == 401
    return names


@pytest.mark.parametrize("name", PAGES)
def test_the_page_is_up_to_date(name):
    is_current = (DOCS / name).read_text("utf-8") == PAGES[name]()  # too long for pytest's diff
    assert is_current, "run `make docs`"


def test_the_example_runs():
    exec(re.search(r"```python\n(.*?)```", INTRODUCTION, re.DOTALL)[1], found := {})
    assert found["product"].tolist() == [[3] * 5] * 2


def test_every_op_of_the_inventory_is_in_the_table_or_left_out(inventory):
    assert inventory - OPS.keys() == ABSENT


def test_at_least_330_are_in_the_table(inventory):
    assert len(inventory & OPS.keys()) >= 330


def test_asking_for_an_op_that_is_left_out_gives_the_reason():
    with pytest.raises(UnsupportedError, match=r"'skipgram' is left out because .* word2vec"):
        nd4j.exec_op("skipgram")
