"""Names made harmless for each place that shows them."""

import html
import unicodedata

_JOINERS = "\u200c\u200d"  # Persian, Indic scripts and emoji are spelt with them


def printable(text: object) -> str:
    """For a terminal: line breaks, escape codes and the like are spelt out."""
    return "".join(x if _is_text(x) else repr(x)[1:-1] for x in str(text))


def _is_text(letter: str) -> bool:
    return letter.isprintable() or letter in _JOINERS or unicodedata.category(letter) == "Zs"


def as_html(text: object) -> str:
    return html.escape(printable(text))


def as_label(text: object, length: int = 24) -> str:
    """For matplotlib, which reads formulas between dollars. A long one loses its middle."""
    label = printable(text)
    if len(label) > length:
        head = (length - 1) // 2
        label = f"{label[:head]}…{label[head + 1 - length :]}"
    return label.replace("$", r"\$")
