"""The cache of compiled kernels, and the vector width that this processor does not have."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from support.launches import program_of
from support.oracle import needs_kernels

from dl4py.kernels import compiling, machine
from dl4py.kernels.gather import Axis, _positions, positions
from dl4py.kernels.language import lanes

pytestmark = needs_kernels


def double(task, x, length):
    for at in lanes(length):
        at.store(x, at.load(x) * 2)


@pytest.fixture
def new_process(monkeypatch):
    """Runs the kernel with nothing but the disk to remember it by. Tells whether it compiled."""
    compilers = []

    def run():
        compilers.append(compiler := compiling._Compiler())
        sources, compile = [], compiler.compile
        compiler.compile = lambda source: sources.append(source) or compile(source)
        kernel = compiling.Kernel(double)
        for length in 3, 37:
            x = torch.arange(40.0)
            with monkeypatch.context() as patch:
                patch.setattr(compiling, "_compiler", lambda: compiler)
                program = program_of(lambda x, length=length: kernel(1, x, length), x)
            program(x)
            assert x.tolist() == [n * (2 if n < length else 1) for n in range(40)]
        return len(sources)

    return run


def test_a_kernel_is_compiled_once_for_all_sizes_and_processes(new_process, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert (new_process(), new_process()) == (1, 0)
    [stored] = tmp_path.rglob("double_*.o")
    stored.write_bytes(stored.read_bytes()[:-100])
    assert (new_process(), new_process()) == (1, 0)


def test_a_cache_that_cannot_be_written_is_done_without(new_process, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    assert (new_process(), new_process()) == (1, 1)


def test_a_numpy_integer_among_the_sizes_moves_no_other_operand(monkeypatch):
    monkeypatch.setattr(_positions, "_addresses", {})
    x = torch.tensor([[1], [-2]])
    program = program_of(lambda x: positions(x, [Axis(-5, np.int64(5), 3)], None), x)
    assert program(x)[0].tolist() == [3, 9]


@pytest.mark.sweep
def test_the_other_vector_width():
    """LLVM splits or leaves half empty the vectors that the processor lacks."""
    other = (16, 32) if machine.LANES == 8 else (8, 16)
    folders = (Path(__file__).parents[1] / name for name in ("kernels", "compiler"))
    script = (
        f"import sys, pytest, dl4py.kernels.machine as m; m.LANES, m.REGISTERS = {other};"
        "sys.exit(pytest.main(sys.argv[1:]))"
    )
    arguments = "-q", "-x", "-p", "no:cacheprovider", "-m", "not sweep", *folders
    environment = {key: x for key, x in os.environ.items() if not key.startswith("PYTEST")}
    run = subprocess.run(
        [sys.executable, "-c", script, *arguments], env=environment, text=True, capture_output=True
    )
    assert run.returncode == 0, run.stdout[-3000:]
