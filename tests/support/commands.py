"""Runs the command line in this process."""

import re
import warnings

from typer.testing import CliRunner

from dl4py.cli.app import app


def command(*arguments, status=0):
    with warnings.catch_warnings(action="default"):
        result = CliRunner().invoke(app, [*map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def figure(name, printed):
    """The first number after `name` in an evaluation's stats."""
    return float(re.search(rf"\b{name}[^:\n]*: ([-\d.,e+]+)", printed)[1].replace(",", ""))
