"""The manual's code runs, and its commands and links exist.

What downloads or takes long is in whole_models/test_examples.py. `make site` checks the anchors.
"""

import re
import shlex

import numpy as np
import pytest
from sklearn.datasets import load_wine
from support.scripts import ROOT, blocks, run_example, run_page
from typer.main import get_command

import dl4py
from dl4py.cli.app import app

README = ROOT / "README.md"
PAGES = sorted((ROOT / "docs").glob("*.md"))


def for_each(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


def commands(page):
    """The arguments of each `dl4py` in a shell block."""
    lines = "".join(blocks(page, "sh")).splitlines()
    calls = [shlex.split(line, comments=True) for line in lines]
    return [words[words.index("dl4py") + 1 :] for words in calls if "dl4py" in words]


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@for_each([page for page in PAGES if blocks(page, "python")])
def test_python_runs(page):
    assert run_page(page).keys() & {"dl4py", "nd4j"}


@for_each([page for page in [README, *PAGES] if commands(page)])
def test_commands_parse(page):
    for name, *arguments in commands(page):
        assert get_command(app).commands[name].make_context(name, arguments).params["model"]


@for_each([README, *PAGES])
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\(([^)#:]+)(?:#[^)]*)?\)", page.read_text("utf-8")):
        assert (page.parent / target).exists(), target


def test_the_readme_lists_every_page():
    text = README.read_text("utf-8")
    assert [page.name for page in PAGES if f"(docs/{page.name})" not in text] == []


@pytest.mark.sweep
@pytest.mark.parametrize("own_file", [False, True])
def test_the_table_example(own_file):
    wine = load_wine(as_frame=True).frame
    wine.assign(target="cultivar " + wine.target.astype(str)).to_csv("wine.csv", sep=";")
    run = run_example("table.py", *["wine.csv"] * own_file)
    saved = dl4py.load(run.out / "model.zip")
    assert len(saved.class_names) == (3 if own_file else 2)
    predicted = saved.output(saved.preprocessor(run.test.features)).argmax(axis=1)
    accuracy = np.mean(predicted == run.test.labels)
    assert accuracy > 0.9
    assert f"{accuracy:.1%}" in (run.out / "report.html").read_text("utf-8")
