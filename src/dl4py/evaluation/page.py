"""An EvaluationReport as one HTML page."""

import base64
import hashlib
import io
import os
import warnings
from importlib.resources import files
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from PIL import Image, ImageOps

from dl4py.display.tables import Table
from dl4py.display.text import as_html
from dl4py.evaluation.accumulator import Accumulator
from dl4py.evaluation.classification import Evaluation
from dl4py.evaluation.report import EvaluationReport, Mistake
from dl4py.evaluation.rows import Array, ratio

_THUMBNAIL, _CONFUSIONS, _SHORT_TABLE, _TEXT = 192, 12, 15, 140


def page(report: EvaluationReport, title: str, examples: Any) -> str:
    main, *others = report._main, *report._parts[1:]
    figures = {key: value for part in report._parts for key, value in part._headline().items()}
    tiles = "".join(
        f"<div><dt>{as_html(key)}</dt><dd>{as_html(value.partition(' of ')[0])}</dd></div>"
        for key, value in figures.items()
    )
    sections = {
        "Results": _chart(main, "The predictions against the labels") + _confusions(main),
        "Worst mistakes": _mistakes(report._mistakes, examples),
        **{
            name: _chart(part, name)
            for name, part in zip(("Curves", "Calibration"), others, strict=False)
        },
        f"By {main._heading.lower()}": _by_class(main, others),
    }
    body = "".join(f"<h2>{name}</h2><section>{html}</section>" for name, html in sections.items())
    sheet, script = (
        files(__package__).joinpath(f"page.{x}").read_text("utf-8") for x in ("css", "js")
    )
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    sources = f"img-src data:; style-src 'unsafe-inline'; script-src 'sha256-{digest}'"
    return f"""<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; {sources}">
<title>{as_html(title)}</title><style>{sheet}</style></head>
<body><h1>{as_html(title)}</h1><p>{report._count:,} examples</p>
<dl>{tiles}</dl>{body}<script>{script}</script></body></html>
"""


def _embedded(data: io.BytesIO, type: str, description: str) -> str:
    encoded = base64.b64encode(data.getvalue()).decode()
    return f'<img alt="{description}" src="data:image/{type};base64,{encoded}">'


def _chart(evaluation: Accumulator[Any], description: str) -> str:
    """Its text stays text, so the browser supplies the letters that matplotlib's font lacks."""
    settings: Any = {"svg.fonttype": "none", "svg.hashsalt": "dl4py"}
    with matplotlib.rc_context(settings), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        evaluation.plot().savefig(svg := io.BytesIO(), format="svg", metadata={"Date": None})
    return _embedded(svg, "svg+xml", description)


def _confusions(evaluation: Accumulator[Any]) -> str:
    if not isinstance(evaluation, Evaluation) or evaluation._width == 2:
        return ""
    names, pairs = evaluation._names, evaluation._commonest_confusions(_CONFUSIONS)
    rows = [(names[true], names[said], f"{count:,}") for true, said, count in pairs]
    table = Table(("True class", "Taken for", "Times"), rows, "<<>")
    return f"<div>{table.html()}</div>" if rows else ""


def _by_class(main: Accumulator[Any], others: list[Accumulator[Any]]) -> str:
    shown = main._weakest_first()
    table = main._table(shown)
    for part in others[:1]:
        if part._width == main._width:
            areas = part._table(shown)  # its name, then AUC, AUCPR and average precision
            rows = [(*a, b[1], b[3]) for a, b in zip(table.rows, areas.rows, strict=True)]
            table = Table((*table.titles, *areas.titles[1:4:2]), rows, table.sides + ">>")
    search = '<input type="search" placeholder="Filter by name" aria-label="Filter by name">'
    return (
        f'<div id="classes"><p>Weakest first. Click a heading to sort.</p>'
        f"{search if len(shown) > _SHORT_TABLE else ''}<div>{table.html()}</div></div>"
    )


def _mistakes(mistakes: list[Mistake], examples: Any) -> str:
    examples = getattr(examples, "iloc", examples)  # pandas would go by its index
    cards = "".join(
        f"<figure>{'' if examples is None else _shown(examples[mistake.example])}<figcaption>"
        f"<span>true</span> <b>{as_html(mistake.true)}</b><br>"
        f"<span>predicted</span> <em>{as_html(mistake.predicted)}</em><br>"
        f"<small>example {mistake.example}</small></figcaption></figure>"
        for mistake in mistakes
    )
    return f'<div id="mistakes">{cards}</div>' if cards else "<p>None.</p>"


def _shown(example: Any) -> str:
    if isinstance(example, os.PathLike):
        path = Path(example)
        return _thumbnail(_read(path)) + _text(path.name)
    if isinstance(example, str):
        return _text(example)
    values = np.asarray(example)
    if image := _as_image(values):
        return _thumbnail(image)
    cells = values.ravel()[:_TEXT].tolist()
    return _text(", ".join(f"{x:.4g}" if isinstance(x, float) else str(x) for x in cells))


def _text(text: str) -> str:
    return f"<p>{as_html(text[:_TEXT])}{'…' if len(text) > _TEXT else ''}</p>"


def _read(path: Path) -> Image.Image:
    with Image.open(path) as image:
        upright = ImageOps.exif_transpose(image)
        is_deep = upright.mode.startswith(("I", "F"))
        return _stretched(np.asarray(upright)) if is_deep else upright.convert("RGB")


def _as_image(values: Array) -> Image.Image | None:
    if values.ndim != 3 or values.dtype.kind not in "buif":
        return None
    values = values if values.shape[2] in (1, 3) else np.moveaxis(values, 0, 2)
    if values.shape[2] not in (1, 3):
        return None
    return _stretched(values[..., 0] if values.shape[2] == 1 else values)


def _stretched(values: Array) -> Image.Image:
    """Preprocessing may have left the pixels in any range."""
    if values.dtype != np.uint8:
        values = np.nan_to_num(values.astype(float))
        values = (255 * ratio(values - values.min(), np.ptp(values), 0)).astype("uint8")
    return Image.fromarray(values)


def _thumbnail(image: Image.Image) -> str:
    image.thumbnail((_THUMBNAIL, _THUMBNAIL))
    format = "jpeg" if max(image.size) > _THUMBNAIL // 3 else "png"
    image.save(data := io.BytesIO(), format)
    return _embedded(data, format, "The example")
