"""What a job tells its user on the way."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeAlias

from dl4py.display.text import printable
from dl4py.errors import Dl4pyError, Note, PortabilityWarning
from dl4py.train.distributed.group import is_rank_zero

Tell: TypeAlias = Callable[[str], None]
"""Takes a line about the job's progress."""


def say(text: str) -> None:
    if is_rank_zero():
        print(printable(text), flush=True)


def note(text: str, stacklevel: int = 1) -> None:
    if is_rank_zero():
        warnings.warn(text, Note, stacklevel + 1)


@contextmanager
def as_if_at(target: Path, draft: Path) -> Iterator[list[str]]:
    """Errors and warnings name the file that the user asked for. The list gets the warnings."""
    messages: list[str] = []
    with warnings.catch_warnings(record=True, action="always", category=PortabilityWarning) as seen:
        try:
            yield messages
        except Dl4pyError as error:
            error.args = (str(error).replace(str(draft), str(target)),)
            raise
    for remark in seen or ():
        messages.append(str(remark.message).replace(str(draft), str(target)))
        warnings.warn(messages[-1], remark.category, 1)
