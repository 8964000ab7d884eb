"""Runs the code that is written for users: the examples, and the blocks on a page."""

import re
import runpy
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "examples"


def run_example(name, *arguments):
    """Its variables, after a run as `python examples/NAME ARGUMENTS` in the current folder."""
    with (
        patch.object(sys, "path", [str(EXAMPLES), *sys.path]),
        patch.object(sys, "argv", [name, *map(str, arguments)]),
    ):
        return SimpleNamespace(**runpy.run_path(str(EXAMPLES / name), run_name="__main__"))


def blocks(page, language):
    pattern = rf"^```{language}\n(.*?)^```"
    return re.findall(pattern, page.read_text("utf-8"), re.MULTILINE | re.DOTALL)


def run_page(page):
    """Its variables, after its Python blocks have run one after another."""
    names = {"__name__": __name__}
    for block in blocks(page, "python"):
        exec(compile(block, page.name, "exec"), names)
    return names
