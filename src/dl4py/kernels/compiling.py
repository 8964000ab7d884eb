"""Turns a kernel's Python function into machine code, and keeps that on disk."""

import functools
import hashlib
import os
import struct
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any, TypeVar

from dl4py.files import replacing
from dl4py.forking import new_lock
from dl4py.kernels.assembly import Launch, emit
from dl4py.kernels.buffer import Buffer
from dl4py.kernels.language import POINTERS, Int, Pointer
from dl4py.kernels.language.listing import writing
from dl4py.kernels.machine import LANES

_LOCK = new_lock()  # LLVM's context is shared
_DIGEST_BYTES = 32
_TASK = """
define void @entry(i64 %task, ptr noalias %cells) #0 {{
{listing.body}
ret void
}}
{listing.imports}
attributes #0 = {{ nounwind "prefer-vector-width"="{bits}" "min-legal-vector-width"="{bits}" }}
"""
_FUNCTION = """
define i64 @entry({parameters}) nounwind {{
{listing.body}
ret {result}
}}
{listing.imports}
"""

_ALL_INTS: set[type] = set()
_T = TypeVar("_T", bound=type)


def all_ints(kind: _T) -> _T:
    """Marks a named tuple whose fields a launch need not look at one by one."""
    _ALL_INTS.add(kind)
    return kind


class Kernel:
    """Decorates a function of a task's number, the operands, and keyword-only options.

    Calling it with the number of tasks in the first place adds a launch to the program that is
    being assembled. Buffers arrive as `Pointer`s, ints as `Int`s and floats as `Vec`s, also within
    tuples. Any other operand, such as None, arrives as it is. The kernel is compiled for each
    choice of those and of the options, and never for a size.
    """

    def __init__(self, function: Callable[..., None]) -> None:
        self._function, self._name = function, function.__name__.lstrip("_")
        self._addresses: dict[tuple[Any, ...], int] = {}

    def __call__(self, tasks: int, *operands: Any, **options: Any) -> None:
        cells: list[int | Buffer] = []
        key = [*options.items()]
        _flatten(operands, cells, key)
        if (address := self._addresses.get(signature := tuple(key))) is None:
            source = _source(self._function, operands, options)
            address = self._addresses[signature] = _machine_code(self._name, source)
        emit(Launch(self._name, address, tasks, cells))


def _flatten(operands: Sequence[Any], cells: list[Any], kinds: list[Any]) -> None:
    for operand in operands:
        kinds.append(kind := type(operand))
        if kind is int:
            cells.append(operand)
        elif kind is Buffer:
            cells.append(operand)
            kinds.append(operand.dtype)
        elif kind is float:
            cells.append(int.from_bytes(struct.pack("f", operand), "little"))
        elif kind in _ALL_INTS:
            cells += operand
        elif isinstance(operand, tuple):
            _flatten(operand, cells, kinds)
            kinds.append(None)
        else:
            kinds.append(operand)


def _symbol(operand: Any, positions: Iterator[int]) -> Any:
    if type(operand) in _ALL_INTS:  # each field has a cell, also one that is NumPy's or a bool
        return operand._make(_symbol(int(part), positions) for part in operand)
    if isinstance(operand, tuple):
        return tuple.__new__(type(operand), [_symbol(part, positions) for part in operand])
    if type(operand) not in (int, float, Buffer):
        return operand
    cell = Pointer("%cells") + 2 * next(positions)
    if isinstance(operand, Buffer):
        return cell.read(POINTERS[operand.dtype])
    return cell.broadcast() if isinstance(operand, float) else cell.read(Int)


def _source(
    function: Callable[..., None], operands: Sequence[Any], options: Mapping[str, Any]
) -> str:
    positions = count()
    with writing() as listing:
        function(Int("%task"), *(_symbol(operand, positions) for operand in operands), **options)
    return _TASK.format(listing=listing, bits=32 * LANES)


def native(function: Callable[..., Int | None], arity: int) -> int:
    """The address of a C function of so many `Int`s."""
    parameters = [Int(f"%parameter{n}") for n in range(arity)]
    with writing() as listing:
        result = function(*parameters)
    source = _FUNCTION.format(
        parameters=", ".join(map(str, parameters)),
        listing=listing,
        result=Int("0") if result is None else result,
    )
    return _machine_code(function.__name__.lstrip("_"), source)


def _machine_code(label: str, source: str) -> int:
    """The address of the function `@entry` in this LLVM IR."""
    with _LOCK:
        compiler = _compiler()
        name = f"{label}_{hashlib.sha256((compiler.target + source).encode()).hexdigest()[:32]}"
        if not (address := compiler.find(name)):
            if not (code := _stored(path := _cache_folder() / f"{name}.o")):
                _store(path, code := compiler.compile(source.replace("@entry", f"@{name}")))
            address = compiler.link(name, code)
    return address


def _cache_folder() -> Path:
    caches = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    return Path(caches, "dl4py", "kernels")


def _stored(path: Path) -> bytes | None:
    with suppress(OSError):
        content = path.read_bytes()
        digest, code = content[:_DIGEST_BYTES], content[_DIGEST_BYTES:]
        return code if digest == hashlib.sha256(code).digest() else None
    return None


def _store(path: Path, code: bytes) -> None:
    with suppress(OSError):  # without a cache, each process compiles for itself
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with replacing(path) as file:
            file.write(hashlib.sha256(code).digest() + code)


class _Compiler:
    def __init__(self) -> None:
        import llvmlite.binding as llvm

        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        processor, features = llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()
        self._llvm = llvm
        self._machine = llvm.Target.from_default_triple().create_target_machine(
            processor, features, jit=True, reloc="static"
        )
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), self._machine)
        self.target = f"{processor} {features} {llvm.llvm_version_info}"

    def compile(self, source: str) -> bytes:
        module = self._llvm.parse_assembly(source)
        module.triple, module.data_layout = self._machine.triple, str(self._machine.target_data)
        module.verify()
        # The code is already vectorised and unrolled, so it needs few passes.
        passes = self._llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_instruction_combine_pass()
        passes.add_loop_rotate_pass()
        passes.add_simplify_cfg_pass()
        tuning = self._llvm.create_pipeline_tuning_options(speed_level=2)
        passes.run(module, self._llvm.create_pass_builder(self._machine, tuning))
        return bytes(self._machine.emit_object(module))

    def link(self, name: str, code: bytes) -> int:
        self._engine.add_object_file(self._llvm.ObjectFileRef.from_data(code))
        self._engine.finalize_object()
        return self.find(name)

    def find(self, name: str) -> int:
        return int(self._engine.get_function_address(name))


_compiler = functools.cache(_Compiler)
