"""No writer replaces a file whose mode forbids writing, whichever user runs it."""

import errno

import numpy as np
import pytest
from support.distributed_cases import mlp, rows

import dl4py
from dl4py import files, listeners, nd4j

WRITERS = {
    "m.zip": lambda path: dl4py.save(mlp(), path),
    "m.fb": lambda path: dl4py.save(mlp(), path),
    "m.onnx": lambda path: dl4py.save(mlp(), path),
    "m.png": lambda path: mlp().plot().savefig(path),
    "x.bin": lambda path: nd4j.write_binary(np.eye(2), path),
    "log.csv": listeners.CSVListener,
    "trace.json": listeners.ProfilingListener,
    "best.zip": lambda path: mlp().fit(
        rows(), validation_data=rows(), listeners=[listeners.EarlyStoppingListener(path=path)]
    ),
}


@pytest.mark.parametrize("is_linked", [False, True])
@pytest.mark.parametrize("name", WRITERS)
def test_it_stays_as_it_is(name, is_linked, tmp_path):
    (kept := tmp_path / name).write_text("kept")
    kept.chmod(0o444)
    (link := tmp_path / f"link_{name}").symlink_to(kept)
    with pytest.raises(dl4py.FormatError, match="is write-protected"):
        WRITERS[name](link if is_linked else kept)
    assert (kept.read_text(), set(tmp_path.iterdir())) == ("kept", {kept, link})


def test_also_when_it_was_protected_after_the_first_check(tmp_path):
    (path := files.writable(tmp_path / "m.zip")).touch(0o444)
    with pytest.raises(OSError, match="is write-protected") as caught, files.replacing(path):
        pass
    assert caught.value.errno == errno.EACCES
