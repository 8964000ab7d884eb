"""Names made harmless for each place that shows them."""

import html


def printable(text: object) -> str:
    """For a terminal: line breaks, escape codes and the like are spelt out."""
    return "".join(x if x.isprintable() else repr(x)[1:-1] for x in str(text))


def as_html(text: object) -> str:
    return html.escape(printable(text))


def as_label(text: object, length: int = 24) -> str:
    """For matplotlib, which reads formulas between dollars. A long one loses its middle."""
    label = printable(text)
    if len(label) > length:
        head = (length - 1) // 2
        label = f"{label[:head]}…{label[head + 1 - length :]}"
    return label.replace("$", r"\$")
