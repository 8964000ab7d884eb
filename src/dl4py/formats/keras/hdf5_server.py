"""The only code that calls the HDF5 library, which may stall or crash on a damaged file.

It runs as a script in a process of its own, and so starts without dl4py and torch. A request on
stdin is a line of JSON, and so is its answer on stdout. Either may announce raw bytes that follow.
"""

import faulthandler
import io
import json
import sys
import threading
from contextlib import suppress
from typing import Any

import h5py
import numpy as np

_OWN_MEMORY = 1 << 30  # for the interpreter, the libraries and their caches


class _Refusal(Exception):
    pass


class _File:
    def __init__(self, source: Any) -> None:
        self.root = h5py.File(source, "r")

    def outline(self, most: float) -> list[dict[str, Any]]:
        """Each entry, after the group that it is in. Ends once there are more than `most`."""
        entries: list[dict[str, Any]] = [{"attributes": _texts(self.root)}]
        pending, seen = [(0, self.root["/"])], {self.root["/"]}
        while pending:
            parent, group = pending.pop()
            for name in group:
                entries.append(entry := {"parent": parent, "name": _text(name)})
                is_hard = isinstance(group.get(name, getlink=True), h5py.HardLink)
                item = group[name] if is_hard else None
                if isinstance(item, h5py.Dataset):
                    entry["array"] = True
                elif isinstance(item, h5py.Group) and item not in seen:  # or else, a cycle
                    entry["attributes"] = _texts(item)
                    seen.add(item)
                    pending.append((len(entries) - 1, item))
                if len(entries) > most:
                    return entries
        return entries

    def dataset(self, path: str) -> h5py.Dataset:
        dataset = self.root[path]
        if dataset.external or dataset.is_virtual:
            raise _Refusal(f"the values of {path} lie in another file, which is not read")
        # Keras stores bfloat16 as opaque bytes, which the layer's dtype policy then refuses.
        if dataset.shape is None or dataset.dtype.kind not in "biufV" or dataset.dtype.names:
            raise _Refusal(f"expected numbers at {path}, found {dataset.dtype}")
        stored = dataset.id.get_storage_size()
        is_packed = stored and dataset.id.get_create_plist().get_nfilters()
        if stored < dataset.nbytes and not is_packed:
            raise _Refusal(f"expected {dataset.nbytes:,} bytes at {path}, found {stored:,}")
        return dataset


def _text(value: str | bytes) -> str:
    return value.decode() if isinstance(value, bytes) else value


def _texts(group: h5py.Group) -> dict[str, str | list[str]]:
    """The attributes that are text, or lists of it. An empty list is stored as one of floats."""
    found: dict[str, str | list[str]] = {}
    for key, value in group.attrs.items():
        with suppress(UnicodeDecodeError):  # then it is another program's
            if isinstance(value, str | bytes):
                found[_text(key)] = _text(value)
            elif np.ndim(value) == 1 and all(isinstance(x, str | bytes) for x in value):
                found[_text(key)] = [*map(_text, value)]
    return found


def _allow_memory(size: int) -> None:
    """The library allocates whatever size a damaged header states."""
    if sys.platform == "linux":
        import resource

        _, most = resource.getrlimit(resource.RLIMIT_DATA)
        wanted = min(_OWN_MEMORY + size, sys.maxsize if most < 0 else most)
        resource.setrlimit(resource.RLIMIT_DATA, (wanted, most))


class _Server:
    file: _File
    size: int

    def answer(self, request: dict[str, Any]) -> tuple[Any, Any]:
        """With the array whose bytes follow it."""
        match request:
            case {"open": path, "size": size}:
                _allow_memory(3 * size)
                self.size = size
                self.file = _File(path or io.BytesIO(sys.stdin.buffer.read(size)))
            case {"outline": most}:
                return self.file.outline(most), None
            case {"read": path, "most": most}:
                if (size := int((dataset := self.file.dataset(path)).nbytes)) > most:
                    return {"size": size}, None
                _allow_memory(3 * self.size + 2 * size)
                array = dataset[...]
                return {"size": size, "dtype": array.dtype.str, "shape": array.shape}, array
            case {"close": _}:
                self.file.root.close()
                del self.file
        return None, None

    def serve(self, request: dict[str, Any]) -> None:
        # This watchdog needs no GIL, and ends the process even when its parent is gone.
        seconds = min(request["seconds"], threading.TIMEOUT_MAX / 2)
        faulthandler.dump_traceback_later(seconds, exit=True)
        try:
            result, array = self.answer(request)
            reply = {"result": result}
        except _Refusal as error:
            reply, array = {"error": str(error)}, None
        except Exception as error:  # h5py maps the library's errors to a dozen classes
            reply, array = {"error": f"the HDF5 data is cut short or damaged ({error})"}, None
        faulthandler.cancel_dump_traceback_later()
        sys.stdout.buffer.write(json.dumps(reply).encode() + b"\n")
        if array is not None:
            sys.stdout.buffer.write(array.reshape(-1).view("uint8"))
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    server = _Server()
    print("ready", flush=True)
    for line in sys.stdin.buffer:
        server.serve(json.loads(line))
