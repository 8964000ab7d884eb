"""The border between the caller's NumPy arrays and the engine's tensors."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import ml_dtypes
import numpy as np
import torch
from numpy.typing import ArrayLike, DTypeLike, NDArray
from torch import Tensor

from dl4py.errors import ConfigurationError, UnsupportedError
from dl4py.forking import new_lock
from dl4py.graph import Type

CPU = torch.device("cpu")
_MOST_SERIAL_BYTES = 1 << 24  # to copy fewer takes less than an OpenMP region on a shared core


def find_device(name: str) -> torch.device:
    kind, _, index = name.partition(":")
    if kind not in ("cpu", "cuda") or not (index or "0").isdecimal():
        raise ConfigurationError(f"expected the device 'cpu', 'cuda' or 'cuda:N', found {name!r}")
    if name == "cuda" and os.getenv("WORLD_SIZE", "1") != "1" and "LOCAL_RANK" in os.environ:
        return find_device(f"cuda:{os.environ['LOCAL_RANK']}")  # torchrun: one GPU for each process
    if kind == "cuda" and int(index or 0) >= (count := torch.cuda.device_count()):
        raise UnsupportedError(
            f"device {name!r} is not available: PyTorch {torch.__version__} sees {count} CUDA "
            "devices here. Use 'cpu', or check the driver and that PyTorch is a CUDA build"
        )
    return torch.device(name)


def checked_precision(name: str) -> str:
    if name not in ("float32", "tf32", "bfloat16"):
        raise ConfigurationError(
            f"expected the precision 'float32', 'tf32' or 'bfloat16', found {name!r}"
        )
    return name


def to_tensor(array: ArrayLike, dtype: DTypeLike, device: torch.device = CPU) -> Tensor:
    """A tensor that shares the array's memory where it can, so nothing may write to it."""
    result = np.asarray(array, dtype)
    if not result.flags.writeable or any(s < 0 or s % result.itemsize for s in result.strides):
        result = result.copy()
    if result.dtype.type is ml_dtypes.bfloat16:
        return torch.from_numpy(result.view("int16")).view(torch.bfloat16).to(device)
    return torch.from_numpy(result).to(device)


def to_feed(array: NDArray[Any], device: torch.device) -> Tensor:
    """Does not wait for a GPU. That reads a pinned copy, so the caller may reuse the array."""
    tensor = to_tensor(array, array.dtype)
    if device == CPU:
        return tensor
    pinned = torch.empty(tensor.shape, dtype=tensor.dtype, pin_memory=True)
    return pinned.copy_(tensor).to(device, non_blocking=True)


def to_numpy(tensor: Tensor) -> NDArray[Any]:
    """A row-major copy, which no later step can change."""
    if tensor.dtype == torch.bfloat16:
        return np.asarray(to_numpy(tensor.detach().view(torch.int16)).view(ml_dtypes.bfloat16))
    if tensor.is_cpu and tensor.nbytes <= _MOST_SERIAL_BYTES:
        return tensor.numpy(force=True).copy()
    return tensor.detach().to(CPU, memory_format=torch.contiguous_format, copy=True).numpy()


def are_nonzero(tensors: Sequence[Tensor]) -> list[bool]:
    """Whether each has any element but 0. It waits for a GPU once, and starts no OpenMP region."""
    if not all(x.is_cpu and x.dtype != torch.bfloat16 for x in tensors):
        return torch.stack([x.any() for x in tensors]).tolist()
    arrays = (x.numpy(force=True) for x in tensors)
    return [bool(x.flat[:64].any() or x.any()) for x in arrays]  # NumPy would read to the end


def type_of(tensor: Tensor) -> Type:
    return Type(str(tensor.dtype).removeprefix("torch."), tuple(tensor.shape))


class Variables(Mapping[str, Tensor]):
    """A model's stored tensors by name, on one device, and the precision to multiply them in."""

    replacements = 0
    """How often a name has lost its tensor. Writes to a tensor are counted by PyTorch."""

    def __init__(self, device: str = "cpu", precision: str = "float32") -> None:
        self.device, self.precision = find_device(device), checked_precision(precision)
        self._tensors: dict[str, Tensor] = {}
        self._pinned: set[str] = set()
        self._lock = new_lock()  # a write must not go to a tensor that is being replaced

    def __getitem__(self, name: str) -> Tensor:
        return self._tensors[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._tensors)

    def __len__(self) -> int:
        return len(self._tensors)

    def several(self, names: Iterable[str]) -> list[Tensor]:
        return [*map(self._tensors.__getitem__, names)]

    def assign(self, name: str, array: ArrayLike, dtype: str) -> None:
        """Store a copy. A variable that exists keeps its memory, and so its order."""
        source = to_tensor(array, dtype)
        with self._lock:
            if name not in self._tensors:
                empty = torch.empty(source.shape, dtype=source.dtype, device=self.device)
                self._tensors[name] = _counting_writes(empty)
            self._tensors[name].copy_(source)

    def pop(self, name: str) -> Tensor:
        with self._lock:
            self.replacements += 1
            self._pinned.discard(name)
            return self._tensors.pop(name)

    def rename(self, old: str, new: str) -> None:
        self._tensors[new] = self.pop(old)

    def rearrange(self, name: str, arranged: Callable[[Tensor], Tensor]) -> None:
        """Keep the same values in another memory order, unless the variable is pinned."""
        with self._lock:
            if name not in self._pinned and (new := arranged(self[name])) is not self[name]:
                self._tensors[name] = _counting_writes(new)
                self.replacements += 1

    def pin(self, names: Iterable[str]) -> None:
        """From now on these keep their tensors, so a trainer may write to them without the lock."""
        with self._lock:
            self._pinned.update(names)

    def __getstate__(self) -> dict[str, Any]:
        # For multiprocessing, PyTorch moves a tensor into memory that both processes then write.
        tensors = {name: x.clone() for name, x in self.items()}
        return vars(self) | {"_tensors": tensors, "_pinned": None, "_lock": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        tensors = {name: _counting_writes(x) for name, x in state["_tensors"].items()}
        vars(self).update(state, _tensors=tensors, _pinned=set(), _lock=new_lock())


@contextmanager
def outside_inference_mode() -> Iterator[None]:
    """Makes a `no_grad` of the caller's `torch.inference_mode`, whose tensors could never train."""
    tracks_gradients = torch.is_grad_enabled()
    with torch.inference_mode(False), torch.set_grad_enabled(tracks_gradients):
        yield


def _counting_writes(x: Tensor) -> Tensor:
    """A tensor that was made under `torch.inference_mode` has no such count."""
    with torch.inference_mode(False):
        return x.clone() if x.is_inference() else x
