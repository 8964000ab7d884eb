"""What later releases must keep, as names with their parameters. `make snapshots` records it.

A list of parameters reads like a signature: ["path", "*", "strict=False"].
"""

import contextlib
import dataclasses
import importlib
import inspect
import json
import pkgutil
from functools import partial
from pathlib import Path

import typer

import dl4py
from dl4py.cli.app import app
from dl4py.formats.dl4j import codec
from dl4py.formats.flatbuffers import extras, op_json
from dl4py.graph import Op
from dl4py.library.table import OPS
from dl4py.ops import elementwise, reduction, special
from dl4py.pipeline import codec as pipeline_codec

SNAPSHOTS = Path(__file__).parents[1] / "compatibility" / "snapshots"
NAMESPACES = "math", "nn", "cnn", "rnn", "loss", "linalg", "image", "random", "bitwise"
NEVER_STORED = "dl4py.compiler", "dl4py.runtime", "dl4py.kernels", "dl4py.formats.onnx.writing"
MACHINERY = {
    *("__init__", "__new__", "__post_init__", "__repr__", "__eq__", "__hash__", "__replace__"),
    *("__setattr__", "__delattr__", "__getstate__", "__setstate__", "__getnewargs__"),
}


def api(briefly=False):
    """`briefly` leaves out what a class inherits from another public one."""
    found = _public()
    classes = {x: name for name, x in reversed(found.items()) if inspect.isclass(x)}
    promises = {}
    for name, thing in found.items():
        promises[name] = [] if name.startswith("dl4py.SameDiff.") else _parameters(thing)
        if inspect.isclass(thing):
            bases = [x for x in thing.__mro__[1:] if x in classes or x.__module__ == "builtins"]
            promises |= {f"{name} is a {classes.get(x, x.__name__)}": [] for x in bases[:-1]}
            for key, member in _members(thing):
                if not briefly or not any(getattr(x, key, None) is member for x in bases):
                    promises[f"{name}.{key}"] = _parameters(member)
    return promises


def signatures():
    """Of every public function, class and method, by name."""
    for name, thing in _public().items():
        members = _members(thing) if inspect.isclass(thing) else ()
        for path, x in (name, thing), *((f"{name}.{key}", member) for key, member in members):
            with contextlib.suppress(TypeError, ValueError):
                yield path, inspect.signature(x)


def commands():
    def described(parameter, name):
        return name if parameter.required else f"{name}={_literal(parameter.default)}"

    def of(name, command):
        arguments = [x for x in command.params if x.param_type_name == "argument"]
        options = [x for x in command.params if x not in arguments]
        flags = [described(x, flag) for x in options for flag in (*x.opts, *x.secondary_opts)]
        yield name, [*(described(x, "ARGUMENT") for x in arguments), "*", *flags]
        for key, inner in getattr(command, "commands", {}).items():
            yield from of(f"{name} {key}", inner)

    return dict(of("dl4py", typer.main.get_command(app)))


def stored_names():
    """Of the classes, fields and functions in .zip and .fb files."""
    for module in pkgutil.walk_packages(dl4py.__path__, "dl4py."):
        if module.name.startswith(("dl4py.ops.", "dl4py.formats.")):
            importlib.import_module(module.name)
    ops = [x for x in Op.registry.values() if op_json.stored_class(op_json.stored_name(x)) is x]
    classes = [x for x in ops if not x.__module__.startswith(NEVER_STORED)]
    classes += [*op_json._ATTRIBUTES.values(), extras.Extras, dl4py.nn.InputType]
    promises = {
        f"class {op_json.stored_name(x)}": ["*", *_fields(x, op_json.stored_fields(x))]
        for x in classes
    }
    for name, (_, settings) in pipeline_codec.STORED.items():
        promises[f"preprocessor {name}"] = ["*", *(f"{x}=" for x in settings.split())]
    promises["reading"] = ["*", *pipeline_codec.OUTPUT_SPEC]
    for name, record in codec._BY_NAME.items():
        keys = {field: getattr(x, "key", field) for field, x in record.fields.items()}
        promises[f"java {name}"] = ["*", *_fields(record.cls, keys)]
    for name, op in OPS.items():
        if op.rule.__module__.startswith("dl4py.library"):
            parameters = _parameters(op.flat_rule)
            arguments = (x for x in parameters if x.split("=")[0] in op.schema.keywords)
            promises[f"named op {name}"] = [*arguments]  # files hold them by position
    tables = elementwise._UNARY, elementwise._BINARY, special._ROWS, reduction._REDUCTIONS
    functions = [name for table in (op_json._FUNCTIONS, *tables) for name in table]
    return promises | {f"function {name}": [] for name in functions}


KINDS = {"api": api, "commands": commands, "stored_names": stored_names}


def broken(before, now):
    """The promises that are not kept. Adding a name, or a parameter with a default, breaks none."""
    return [
        f"{name}: was {old}, is {now.get(name, 'gone')}"
        for name, old in before.items()
        if name not in now or not _takes_every_call(old, now[name])
    ]


def recorded(kind):
    return json.loads((SNAPSHOTS / f"{kind}.json").read_text())


def record():
    for kind, promises in (KINDS | {"api": partial(api, briefly=True)}).items():
        lines = (f"{json.dumps(name)}: {json.dumps(x)}" for name, x in sorted(promises().items()))
        (SNAPSHOTS / f"{kind}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


def _takes_every_call(old, new):
    def keeps(before, now):
        return before in (now, now.partition("=")[0])

    by_position = [[*x, "*"][: [*x, "*"].index("*")] for x in (old, new)]
    old, new = ([x for x in parameters if x != "*"] for parameters in (old, new))
    return (
        len(by_position[0]) <= len(by_position[1])
        and all(map(keeps, *by_position))
        and all(any(keeps(x, y) for y in new) for x in old)
        and all(x in old or "=" in x or x.startswith("*") for x in new)
    )


def _public():
    found = dict(_exported(dl4py))
    for name in NAMESPACES:
        found[f"dl4py.SameDiff.{name}"] = type(getattr(dl4py.SameDiff(), name))
    return found


def _exported(module):
    for name in module.__all__:
        thing = getattr(module, name)
        if inspect.ismodule(thing):
            yield from _exported(thing)
        else:
            yield f"{module.__name__}.{name}", thing


def _members(cls):
    """With operators. Fields are among the parameters, and Python's own members are left out."""
    ours = [x for x in cls.__mro__ if x.__module__.startswith("dl4py")]
    fields = getattr(cls, "__dataclass_fields__", ())
    for name in {name for base in ours for name in vars(base)} - {*fields}:
        member = inspect.getattr_static(cls, name)
        is_operator = name.endswith("__") and inspect.isfunction(member) and name not in MACHINERY
        if is_operator or not name.startswith("_"):
            yield name, getattr(cls, name)


def _parameters(thing):
    try:
        parameters = inspect.signature(thing).parameters.values()
    except (TypeError, ValueError):  # a property, a constant or an exception
        return []
    listed = []
    for x in (x for x in parameters if not x.name.startswith("_")):
        if x.kind >= x.KEYWORD_ONLY and "*" not in listed:
            listed.append("*")
        name = {x.VAR_POSITIONAL: "*args", x.VAR_KEYWORD: "**kwargs"}.get(x.kind, x.name)
        listed.append(name if x.default is x.empty else f"{name}={_literal(x.default)}")
    return listed


def _fields(cls, keys=None):
    """Files hold every value, so a default matters only in that it exists."""
    return [
        (keys or {}).get(x.name, x.name)
        + ("" if x.default is x.default_factory is dataclasses.MISSING else "=")
        for x in dataclasses.fields(cls)
        if x.init
    ]


def _literal(value):
    if isinstance(value, str | Path):
        return repr(str(value))
    if isinstance(value, tuple):
        return f"({', '.join(map(_literal, value))})"
    return repr(value) if isinstance(value, int | float | None) else "..."


if __name__ == "__main__":
    record()
