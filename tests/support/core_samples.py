"""The samples of the core ops, as models."""

import importlib
import pkgutil
import warnings

import dl4py
from dl4py.graph import Op, Type
from dl4py.ops.record import Primitive

for module in pkgutil.iter_modules(dl4py.ops.__path__):
    importlib.import_module(f"dl4py.ops.{module.name}")

CORE_OPS = [
    op
    for op in Op.registry.values()
    if op.__module__.startswith("dl4py.ops.")
    and op.__name__ not in ("Primitive", "Composite", "ControlFlow", "Elementwise")
]
RECORDS = [op for op in CORE_OPS if issubclass(op, Primitive)]


def model_of(sample, *, free_batch=False):
    """The model, its feeds and its outputs' names. Floats are variables, or the first is fed."""
    sd, feeds, inputs = dl4py.SameDiff(), {}, []
    for position, x in enumerate(sample.inputs):
        name = f"in{position}"
        if x is None:
            inputs.append(None)
            continue
        if free_batch and not position and x.ndim:
            sd._graph.placeholder(name, Type(x.dtype.name, ("batch", *x.shape[1:])))
            feeds[name] = x
        elif x.dtype == "float64" and x.size and position not in sample.constant:
            sd.var(name, x)
        else:
            sd.constant(name, x)
        inputs.append(sd._graph[name])
    outputs = enumerate(sd._graph.apply(sample.op, *inputs))
    return sd, feeds, [sd._graph.rename(x, f"out{index}").name for index, x in outputs]


def saved_for_java(model, path, **options):
    """Saves it, and tells whether that went without a warning."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        dl4py.save(model, path, **options)
    return not any(issubclass(x.category, dl4py.PortabilityWarning) for x in caught)
