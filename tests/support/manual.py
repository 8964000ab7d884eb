"""Writes what follows from the op table: two pages and SameDiff's methods. `make docs`."""

import inspect
import sys
from itertools import groupby
from pathlib import Path

from dl4py.library.arguments import Positional
from dl4py.library.backward import BackwardOp
from dl4py.library.left_out import LEFT_OUT
from dl4py.library.table import OPS
from dl4py.samediff.namespaces import codegen

DOCS = Path(__file__).parents[2] / "docs"
START, END = "<!-- `make docs` writes from here -->", "<!-- to here -->"

INTRODUCTION = """\
# Ops

<!-- `make docs` writes this page from the table in src/dl4py/library. -->

dl4py has {count} of ND4J's ops, under their names in ND4J, and {backward} backward ops that are
derived from them. SameDiff's methods and `.fb` files use the same ops. `exec_op` runs one on NumPy
arrays, as DL4J's DynamicCustomOp does:

```python
import numpy as np
from dl4py import nd4j

a, b = np.ones((2, 3), "float32"), np.ones((5, 3), "float32")
[product] = nd4j.exec_op("matmul", [a, b], i_args=[0, 1], t_args=[0.5])  # 0.5 · a · bᵀ
nd4j.exec_op("add", [product, product], outputs=[product])  # into your own array
assert "mmul" in nd4j.op_names()  # synonyms too
```

## Reading the tables

| Notation | Meaning |
|---|---|
| **i**, **t**, **b**, **d** | the `i_args` (integers), `t_args` (floats), `b_args` (booleans) and `d_args` (element types), each in its order |
| [x] | may be left off the end of its list |
| x×2, x… | takes two values, or all that are left |
| mode (valid/same) | one of these, by position: 0 is valid |
| † | a legacy op, which Java knows by its class and number, and libnd4j not by name |
| ‡ | an op that only dl4py has |
| Backward | the op that gives the gradients of the inputs; most take the inputs and then the gradient of the output |

Gradients in a graph come from autograd, and need no backward op. Where ND4J's results are wrong,
[Differences](differences.md#named-ops) says so.
"""  # noqa: E501
MARKS = {"libnd4j": "", "legacy": " †", "dl4py": " ‡"}


def own_ops():
    """By name, without those that a user or a test has registered."""
    ops = {op for op in OPS.values() if _module(op).startswith("dl4py.library.")}
    return sorted(ops, key=lambda op: (op.name.lower(), op.name))


def _module(op):
    return getattr(op, "forward", op).rule.__module__


def _table(header, rows):
    def line(cells):
        return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |\n"

    return line(header) + "|---" * len(header) + "|\n" + "".join(map(line, rows))


def _names(names):
    return ", ".join(f"`{name}`" for name in names)


def _summary(documented):
    return inspect.getdoc(documented).partition("\n")[0]


def _row(op, derived):
    lists = ((name[0], op.schema.describe(name)) for name in Positional._fields)
    backward = {x.name for x in derived if x.forward is op}
    backward |= {OPS[name].name for name in (f"{op.name}_bp", f"{op.name}Bp") if name in OPS}
    return (
        f"`{op.name}`{MARKS[op.origin]}",
        _names(op.synonyms),
        op.describe_inputs(),
        "<br>".join(f"**{letter}** {text}" for letter, text in lists if text),
        _summary(op.rule),
        _names(sorted(backward)),
    )


def ops_page():
    derived = [op for op in own_ops() if isinstance(op, BackwardOp)]
    written = sorted((op for op in own_ops() if op not in derived), key=_module)
    count = sum(op.origin != "dl4py" for op in written)
    parts = [INTRODUCTION.format(count=count, backward=len(derived))]
    header = "Op", "Synonyms", "Inputs", "Arguments", "Result", "Backward"
    for module, ops in groupby(written, _module):
        title = module.rpartition(".")[2].replace("_", " ").capitalize()
        table = _table(header, [_row(op, derived) for op in ops])
        parts.append(f"## {title}\n\n{inspect.getdoc(sys.modules[module])}\n\n{table}")
    table = _table(("Ops", "Left out because"), [(_names(x), why) for why, x in LEFT_OUT.items()])
    parts.append(f"## Left out\n\nAsking for one of these raises `UnsupportedError`.\n\n{table}")
    return "\n".join(parts)


def _sentences(op):
    """Each once. A derived op does not repeat those of its forward op."""
    inherited = _sentences(op.forward) if isinstance(op, BackwardOp) else []
    distinct = dict.fromkeys(sample.differs for sample in op.samples)
    return [sentence for sentence in distinct if sentence and sentence not in inherited]


def differences_page():
    page = (DOCS / "differences.md").read_text("utf-8")
    rows = [(f"`{op.name}`", sentence) for op in own_ops() for sentence in _sentences(op)]
    table = _table(("Op", "Difference"), rows)
    return f"{page[: page.index(START)]}{START}\n\n{table}\n{page[page.index(END) :]}"


PAGES = {"ops.md": ops_page, "differences.md": differences_page}

if __name__ == "__main__":
    for name, write in PAGES.items():
        (DOCS / name).write_text(write(), "utf-8")
    codegen.TARGET.write_text(codegen.source(), "utf-8")
