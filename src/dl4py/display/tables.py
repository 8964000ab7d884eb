"""Tables for terminals and for browsers."""

from collections.abc import Sequence
from typing import NamedTuple

from rich.cells import cell_len

from dl4py.display.text import as_html, printable


class Table(NamedTuple):
    titles: Sequence[str]
    rows: Sequence[Sequence[str]]
    sides: str
    """For each column, < or >."""

    def lines(self) -> list[str]:
        cells = [[*map(printable, row)] for row in (self.titles, *self.rows)]
        widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
        return ["  ".join(map(_padded, row, self.sides, widths)).rstrip() for row in cells]

    def html(self) -> str:
        """Each cell states its side, since notebooks have their own opinions and drop sheets."""
        sides = ["left" if side == "<" else "right" for side in self.sides]

        def line(tag: str, row: Sequence[str]) -> str:
            cells = (
                f'<{tag} style="text-align:{side}">{as_html(cell)}</{tag}>'
                for cell, side in zip(row, sides, strict=True)
            )
            return f"<tr>{''.join(cells)}</tr>\n"

        body = "".join(line("td", row) for row in self.rows)
        return f"<table><thead>{line('th', self.titles)}</thead><tbody>{body}</tbody></table>"


def _padded(cell: str, side: str, width: int) -> str:
    """On a terminal, a letter may take two columns or none."""
    return format(cell, f"{side}{width + len(cell) - cell_len(cell)}")


class Summary(str):
    """Text that a notebook shows as a table."""

    _html: str

    def _repr_html_(self) -> str:
        return self._html


_NO_MATH = "tex2jax_ignore mathjax_ignore"  # notebooks typeset what stands between dollars
_SHEET = """<style>
.dl4py-summary table { border-collapse: collapse; font: inherit; white-space: nowrap }
.dl4py-summary :is(th, td) { padding: .2em .8em; border-bottom: 1px solid #8883 }
.dl4py-summary th { position: sticky; top: 0; background: #e8edf3; color: #1c2733 }
.dl4py-summary p { margin: .3em .8em }
</style>"""


def summary_table(
    titles: Sequence[str], rows: Sequence[Sequence[str]], notes: Sequence[str]
) -> Summary:
    """Five columns, of which the fourth holds numbers, with notes below."""
    table = Table(titles, rows, "<<<><")
    header, *body = table.lines()
    rule = "-" * max(map(cell_len, [header, *body]))
    summary = Summary("\n".join([header, rule, *body, rule, *map(printable, notes)]))
    summary._html = (
        f'{_SHEET}<div class="dl4py-summary {_NO_MATH}" style="font:13px system-ui,sans-serif">'
        f'<div style="max-height:36em;overflow:auto">{table.html()}</div>'
        f"{''.join(f'<p>{as_html(note)}</p>' for note in notes)}</div>"
    )
    return summary
