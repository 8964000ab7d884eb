"""Every core op's samples, written as ONNX and run in ONNX Runtime."""

import importlib
import pkgutil

import numpy as np
import onnx
import pytest
import scipy
from support.onnx_writing import Refusals, session_of

import dl4py.ops
from dl4py.errors import UnsupportedError
from dl4py.formats.onnx.writing.storing import with_arrays
from dl4py.formats.onnx.writing.table import REFUSALS, RULES
from dl4py.formats.onnx.writing.writer import Export
from dl4py.graph import Graph, Op, Type
from dl4py.ops.bitcast import Bitcast
from dl4py.ops.control import ByMode, ControlFlow
from dl4py.ops.elementwise import Binary, Elementwise, Unary
from dl4py.ops.indexing import Slice
from dl4py.ops.randomness import Random
from dl4py.ops.record import Composite, Primitive, Sample
from dl4py.ops.reduction import Reduce
from dl4py.ops.scattering import GatherND, ScatterND
from dl4py.tensors import to_numpy, to_tensor

for module in pkgutil.iter_modules(dl4py.ops.__path__):
    importlib.import_module(f"dl4py.ops.{module.name}")

CORE = [
    op
    for op in Op.registry.values()
    if op.__module__.startswith("dl4py.ops")
    and op not in (Primitive, Composite, ControlFlow, Elementwise, ByMode)
]
SAMPLES = {
    (sample.op.label, number): sample
    for op in CORE
    if issubclass(op, Primitive) and op not in REFUSALS
    for number, sample in enumerate(op.samples())
    if not sample.rejected
}
REFUSED = Refusals(
    {
        "ONNX has no such function": "lgamma digamma erfinv ndtri bessel_i0e bessel_i1e",
        "ONNX has no decomposition or solver": """
            cholesky log_abs_determinant determinant_sign inverse square_root lu qr singular_values
            svd complete_basis eig solve solve_lower solve_upper least_squares""",
        "ONNX has no gamma distribution": "Random-3",
        "ONNX has no poisson distribution": "Random-4",
        "ONNX has no binomial distribution": "Random-5",
        "ONNX takes boxes, not their overlaps": "NonMaxSuppression-3",
    }
)
REFUSED_WITH_SYMBOLIC_SIZES = Refusals(
    {
        "that only the data tells": """
            LSTM-0 LSTM-1 LSTM-2 LSTM-3 LSTM-5 GRU-0 GRU-1 GRU-3 GRU-4
            GridSample-1 GridSample-2 GridSample-7 GridSample-8 GridSample-9""",
        "needs sizes that are fixed": """
            Resize-3 Resize-4 Resize-5 Resize-6 Resize-7 Resize-9 Resize-13 Resize-14 Resize-17
            Resize-18""",
    }
)


def run_exported(sample, symbolic):
    """With static sizes, integer inputs are constants. With symbolic ones, nothing is known."""
    graph, feeds, inputs = Graph(), {}, []
    for position, array in enumerate(sample.inputs):
        is_shape = position + isinstance(sample.op, Random) in sample.op.integer_inputs
        if array is None or (array.dtype.kind == "i" and not symbolic):
            inputs.append(None if array is None else graph.constant(array))
            continue
        symbols = tuple(f"n{position}_{axis}" for axis in range(array.ndim))
        if position == 1 and isinstance(sample.op, GatherND | ScatterND):
            symbols = (*symbols[:-1], array.shape[-1])  # that size decides a rank
        dims = symbols if symbolic and not is_shape and type(sample.op) in RULES else array.shape
        feeds[f"x{position}"] = array
        inputs.append(graph.placeholder(f"x{position}", Type(array.dtype.name, dims)))
    if isinstance(sample.op, Random):
        inputs.insert(0, graph.random_state())
    names = [value.name for value in sample.op.outputs(*inputs)]
    model, arrays, *_ = Export(graph, {}, {name: name for name in names}).run()
    with_arrays(model, arrays)
    onnx.checker.check_model(model, full_check=True)
    session = session_of(model.SerializeToString())
    return session.run(names, {x.name: feeds[x.name] for x in session.get_inputs()})


@pytest.mark.parametrize("op", CORE, ids=lambda op: op.__name__)
def test_every_core_op_has_a_rule_or_a_refusal(op):
    assert op in RULES or issubclass(op, Composite)


def test_every_listed_refusal_has_a_sample():
    assert not REFUSED.without_a_sample(SAMPLES)
    assert not REFUSED_WITH_SYMBOLIC_SIZES.without_a_sample(SAMPLES)


@pytest.mark.parametrize("symbolic", [False, True], ids=["static", "symbolic"])
@pytest.mark.parametrize(("name", "number"), SAMPLES)
def test_samples_match_the_reference_or_are_listed_as_refused(name, number, symbolic):
    sample, reason = SAMPLES[name, number], REFUSED.reason(name, number)
    if reason := reason or (symbolic and REFUSED_WITH_SYMBOLIC_SIZES.reason(name, number)):
        with pytest.raises(UnsupportedError, match=reason):
            run_exported(sample, symbolic)
        return
    actual = run_exported(sample, symbolic)
    expected = sample.op.reference(*sample.inputs)
    if isinstance(sample.op, Random):
        values, counts = np.unique(actual[0], return_counts=True)
        distance = np.abs(counts.cumsum() / counts.sum() - expected.cdf(values)).max()
        assert scipy.stats.kstwo(counts.sum()).sf(distance) > 1e-6
        return
    wanted = expected if isinstance(expected, tuple) else (expected,)
    for found, array in zip(actual, wanted, strict=True):
        np.testing.assert_allclose(found, array, rtol=2e-5, atol=2e-5, strict=True)


EDGES = [0.0, -0.0, 1.0, -1.0, 2.5, -2.5, 1e-7, -3e-5, 5.0, 30.0, -30.0, np.inf, -np.inf]


def assert_like_the_kernel(op, *inputs, symbolic=True, rtol=2e-6):
    [found] = run_exported(Sample(op, *inputs), symbolic)
    arguments = (
        x.tolist() if i in op.integer_inputs else to_tensor(x, x.dtype.name)
        for i, x in enumerate(inputs)
    )
    np.testing.assert_allclose(found, to_numpy(op.run(*arguments)), rtol, 1e-12, strict=True)


@pytest.mark.parametrize("name", ["sign", "log1p", "expm1", "erfc", "trunc", "is_finite", "rsqrt"])
def test_composed_functions_at_their_edges(name):
    assert_like_the_kernel(Unary(name), np.array(EDGES))


@pytest.mark.parametrize("name", ["floor_div", "floor_mod", "trunc_div", "trunc_mod"])
@pytest.mark.parametrize("dtype", ["float32", "int64", "int8"])
def test_divisions_with_every_pair_of_signs(name, dtype):
    a, b = np.array([[-7.5], [7.5], [0], [6], [-6]]), np.array([2, -2, 3.25, -1])
    assert_like_the_kernel(Binary(name), a.astype(dtype), b.astype(dtype))


def test_atan2_in_every_direction():
    assert_like_the_kernel(Binary("atan2"), np.array(EDGES)[:, None], np.array(EDGES))


@pytest.mark.parametrize("name", ["shift_left", "shift_right"])
@pytest.mark.parametrize("dtype", ["int8", "uint8", "int64"])
def test_shifts_of_negative_numbers_and_past_the_width(name, dtype):
    x, counts = np.array([[-128], [-5], [77]]), np.array([0, 1, 7, 8, 70])
    assert_like_the_kernel(Binary(name), x.astype(dtype), counts.astype(dtype), rtol=0)


@pytest.mark.parametrize("symbolic", [False, True])
@pytest.mark.parametrize("bounds", [(-9, -20, -1), (3, 2**31 - 1, -1), (9, -9, -2), (-9, 9, 3)])
def test_slices_with_bounds_outside_the_axis(bounds, symbolic):
    vectors = (np.array([bound]) for bound in bounds)
    assert_like_the_kernel(Slice((0,)), np.arange(5.0), *vectors, symbolic=symbolic)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_bitcasts_of_floats_are_exact(dtype):
    info = np.finfo(dtype)
    powers = np.ldexp(1.0, np.arange(info.minexp - info.nmant, info.maxexp)).astype(dtype)
    x = np.concatenate([np.array([*EDGES, info.max], dtype), powers, -np.nextafter(powers, 0)])
    [octets] = run_exported(Sample(Bitcast("uint8"), x), symbolic=True)
    assert octets.tobytes() == x.tobytes()
    [back] = run_exported(Sample(Bitcast(dtype), octets), symbolic=True)
    assert back.tobytes() == x.tobytes()


def test_the_mean_of_nothing_is_nan():
    assert_like_the_kernel(Reduce("mean", (0,)), np.zeros((0, 3)))
