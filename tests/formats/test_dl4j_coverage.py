"""No class of DL4J's is missing, and none that dl4py has escapes the tests against DL4J."""

import re
from pathlib import Path

import pytest
from interop.test_functions import SCHEMES
from support.cases import all_cases, variants

import dl4py
from dl4py.formats.dl4j import codec
from dl4py.formats.dl4j.configuration import write_configuration

HEADINGS = (
    "Layer configurations",
    "Graph vertices",
    "Updaters",
    "Loss functions",
    "Schedules",
    "Input preprocessors",
    "Dropout",
    "Weight noise",
    "Constraints",
    "Distributions",
    "Data normalisers",
    "VAE reconstruction distributions",
)
# Refused by name; or spelt otherwise: a number, a layer in a graph, FrozenLayer around a vertex.
NOT_CLASSES_HERE = {"TFOpLayer", "FixedSchedule", "LayerVertex", "FrozenVertex"}


@pytest.mark.parametrize("heading", HEADINGS)
def test_every_class_of_the_inventory_is_public(heading, corpus):
    inventory = (corpus.parent / "reference" / "dl4j-inventory.md").read_text()
    names = re.findall(r"\w+", re.search(rf"## {heading} \(\d+\)\n\n(.*)", inventory)[1])
    public = {*dl4py.nn.__all__, *dl4py.train.__all__, *dl4py.data.__all__}
    assert set(names) - public - NOT_CLASSES_HERE == set()


def test_every_class_with_a_java_name_is_in_a_case_or_has_its_own_test_against_dl4j():
    interop = Path(__file__).parents[1] / "interop"
    own_tests = "".join(path.read_text() for path in interop.glob("test_*.py"))
    own_tests += " ".join(java for _, java in SCHEMES)
    written = ""
    for case in all_cases():
        network = next(variants(case)).network()
        written += str(
            write_configuration(network._assembly, network.training_state.clock, as_chain=False)
        )
    names = [record.name for record in codec._BY_CLASS.values() if record.name.startswith("org.")]
    missing = [name.rpartition(".")[2] for name in names if f"'{name}'" not in written]
    assert [name for name in missing if name not in own_tests] == []


def test_every_exception_in_a_case_has_its_row_in_the_manual():
    manual = (Path(__file__).parents[2] / "docs" / "differences.md").read_text()
    topics = {topic for case in all_cases() for topic in case.differs.values()}
    assert {topic for topic in topics if f"\n| {topic} |" not in manual} == set()
