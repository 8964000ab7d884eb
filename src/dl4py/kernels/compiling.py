"""Turns a kernel's Python function into machine code, keeps that on disk, and launches it."""

import ctypes
import functools
import hashlib
import os
import struct
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from contextvars import ContextVar
from importlib import resources
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor

from dl4py.files import replacing
from dl4py.forking import new_lock
from dl4py.kernels.language import LISTING, Int, Listing, Pointer, Symbol
from dl4py.kernels.machine import LANES, openmp

_LOCK = new_lock()  # LLVM's context is shared
_DIGEST_BYTES = 32
_MEMSET = "declare void @llvm.memset.p0.i64(ptr, i8, i64, i1)"

_LAUNCH = resources.files(__package__).joinpath("launch.ll").read_text("utf-8")
_TASK = """
define internal void @task(i64 %task, ptr noalias %cells) #0 {{
{body}
ret void
}}
{declarations}
attributes #0 = {{ nounwind "prefer-vector-width"="{bits}" "min-legal-vector-width"="{bits}" }}
"""
_ENTRY = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)


_ALL_INTS: set[type] = set()
_T = TypeVar("_T", bound=type)


def all_ints(kind: _T) -> _T:
    """Marks a named tuple whose fields a launch need not look at one by one."""
    _ALL_INTS.add(kind)
    return kind


class Launch(NamedTuple):
    entry: Callable[..., None]
    cells: bytes
    threads: int
    pointers: list[int]
    """Which of the cells are addresses."""

    def __call__(self) -> None:
        self.entry(self.cells, self.threads, *openmp())


LAUNCHES: ContextVar[list[Launch] | None] = ContextVar("launches", default=None)
"""Where they are noted, while they are recorded."""


class Kernel:
    """Decorates a function of a task's number, the operands, and keyword-only options.

    Calling it with the number of tasks in the first place runs them all, on PyTorch's threads.
    Tensors arrive as `Pointer`s, ints as `Int`s and floats as `Vec`s, also within tuples. It
    is compiled for each choice of options and of operands that are None, and never for a size.
    """

    def __init__(self, function: Callable[..., None]) -> None:
        self._function = function
        self._compiled: dict[tuple[Any, ...], tuple[Callable[..., bytes], Callable[..., None]]] = {}

    def __call__(self, tasks: int, *operands: Any, **options: Any) -> None:
        cells = [tasks]
        key = [*options.values()]
        _flatten(operands, cells, key)
        if (compiled := self._compiled.get(signature := tuple(key))) is None:
            layout = "".join("f4x" if type(cell) is float else "q" for cell in cells)
            entry = _load(self._function.__name__, _source(self._function, operands, options))
            compiled = self._compiled[signature] = struct.Struct(layout).pack, entry
        pack, entry = compiled
        packed, threads = pack(*cells), torch.get_num_threads() if tasks > 1 else 1
        entry(packed, threads, *openmp())
        if (launches := LAUNCHES.get()) is not None:
            pointers = [n for n, x in enumerate(_leaves(operands), 1) if isinstance(x, Tensor)]
            launches.append(Launch(entry, packed, threads, pointers))


def _leaves(operands: Sequence[Any]) -> Iterator[Any]:
    for operand in operands:
        if operand is not None:
            yield from _leaves(operand) if isinstance(operand, tuple) else [operand]


def _flatten(operands: Sequence[Any], cells: list[Any], kinds: list[Any]) -> None:
    for operand in operands:
        kinds.append(kind := type(operand))
        if kind is int or kind is float:
            cells.append(operand)
        elif kind is Tensor:
            if operand.dtype is not torch.float32:  # it would be read past its end
                raise TypeError(f"kernels take float32, found {operand.dtype}")
            cells.append(operand.data_ptr())
        elif kind in _ALL_INTS:
            cells += operand
        elif operand is not None:
            _flatten(operand, cells, kinds)
            kinds.append(None)


def _symbol(operand: Any, positions: Iterator[int]) -> Any:
    if isinstance(operand, tuple):
        return tuple.__new__(type(operand), [_symbol(part, positions) for part in operand])
    if operand is None:
        return None
    cell = Pointer("%cells") + 2 * next(positions)
    kind: type[Symbol] = Int if isinstance(operand, int) else Pointer
    return cell.broadcast() if isinstance(operand, float) else cell.read(kind)


def _source(
    function: Callable[..., None], operands: Sequence[Any], options: Mapping[str, Any]
) -> str:
    token, positions = LISTING.set(listing := Listing(declarations={_MEMSET})), count(1)
    try:
        function(Int("%task"), *(_symbol(operand, positions) for operand in operands), **options)
    finally:
        LISTING.reset(token)
    body = "\n".join(listing.allocations + listing.lines + listing.releases)
    declarations = "\n".join(sorted(listing.declarations))
    return _LAUNCH + _TASK.format(body=body, declarations=declarations, bits=32 * LANES)


def _load(label: str, source: str) -> Callable[..., None]:
    with _LOCK:
        compiler = _compiler()
        name = f"{label}_{hashlib.sha256((compiler.target + source).encode()).hexdigest()[:32]}"
        if not (address := compiler.find(name)):
            if not (code := _stored(path := _cache_folder() / f"{name}.o")):
                _store(path, code := compiler.compile(source.replace("@entry", f"@{name}")))
            address = compiler.link(name, code)
    return _ENTRY(address)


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
