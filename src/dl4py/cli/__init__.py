"""The `dl4py` command. Internal; its commands and flags are the public part."""

import io
import sys
from typing import Any

import typer

from dl4py.cli.app import app
from dl4py.cli.messages import tell

_UsageError: Any = typer.BadParameter.__base__  # typer exports only this one kind


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # on Windows, a pipe has few letters
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        sys.exit(app(None if sys.argv[1:] else ["--help"], "dl4py", standalone_mode=False))
    except _UsageError as error:
        command = error.ctx.command_path if error.ctx else "dl4py"
        tell("error", f"{error.format_message()} (see {command} --help)")
        sys.exit(error.exit_code)
