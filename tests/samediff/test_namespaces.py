"""The methods that are generated from the op table, and what holds for all methods."""

import runpy
from pathlib import Path

import pytest

from dl4py import ConfigurationError, SameDiff
from dl4py.library.sd_methods import SDMethod
from dl4py.library.table import find
from dl4py.samediff.namespaces import codegen
from dl4py.samediff.namespaces.base import SDBaseOps

NAMESPACES = "math", "nn", "cnn", "rnn", "loss", "linalg", "image", "random", "bitwise"


def generated(op, header, doc="", paired=False, inputs="", **arguments):
    method = SDMethod(header, doc, paired, inputs, arguments)
    return codegen.method_source(find(op), method, header).splitlines()


def test_the_generated_file_is_up_to_date():
    is_current = codegen.TARGET.read_text("utf-8") == codegen.source()  # too long for a diff
    assert is_current, "run `make docs`"


@pytest.mark.parametrize("namespace", ["base", *NAMESPACES])
def test_every_method_has_a_docstring_and_a_call_with_known_results(namespace):
    kind = SDBaseOps if namespace == "base" else type(getattr(SameDiff(), namespace))
    files = Path(__file__).parent.glob(f"test_{namespace}*.py")
    called = {call.method for path in files for call in runpy.run_path(str(path))["CALLS"]}
    methods = {name for name in dir(kind) if not name.startswith("_")}
    assert methods - called == set()
    assert [name for name in methods if not getattr(kind, name).__doc__] == []


def test_a_bare_name_takes_all_from_the_rule():
    assert generated("qr", "qr")[0] == (
        "def qr(self, a: Input, *, full_matrices: bool = False, names: Names = None)"
        " -> tuple[SDVariable, ...]:"
    )
    assert generated("axpy", "axpy")[1:] == [
        '    """x + alpha · y. In BLAS it is x that is scaled."""',
        '    return self._op("axpy", x, y, alpha=alpha, name=name)',
    ]


def test_a_header_may_rename_reorder_and_convert():
    header = "f(b, a, dims: Axes = None)"
    assert generated("euclidean", header, "Far.", paired=True, inputs="a, b", axis="dims") == [
        "def f(self, b: Input, a: Input, dims: Axes = None, *, name: str | None = None)"
        " -> SDVariable:",
        '    """Far."""',
        '    return self._op("euclidean", *paired(a, b), axis=converters.axes(dims), name=name)',
    ]


def test_an_argument_may_be_computed_from_a_parameter_that_is_no_input():
    assert generated("elu", "f(x, half: float)", alpha="2 * half")[2] == (
        '    return self._op("elu", x, alpha=2 * half, name=name)'
    )


def test_a_misspelt_keyword_is_refused():
    with pytest.raises(ConfigurationError, match="expected the inputs x, found 2"):
        generated("elu", "elu(x, alhpa=1.0)")
