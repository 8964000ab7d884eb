"""Programs that show which threads ran their tasks, and in what order."""

import functools

import torch

from dl4py.kernels.assembly import Jump, Label, assembling, emit
from dl4py.kernels.buffer import Argument, Buffer, empty
from dl4py.kernels.compiling import Kernel
from dl4py.kernels.language import choose, floats, loop
from dl4py.kernels.language.atomics import call
from dl4py.runtime.program import Program

ROUNDS = 200
_CELLS = 101
_SYS_GETTID = 186


def program_of(driver, *examples):
    """The driver gets a buffer for each example, and may return one."""
    parameters = [Buffer.like(x, Argument(n)) for n, x in enumerate(examples)]
    with assembling() as assembly:
        result = driver(*parameters)
    return Program(assembly, parameters, [result] if result else [])


def sleep():
    """Long enough for every thread to come, also on one core."""
    call("usleep", 2000)


@Kernel
def _note_thread(task, out):
    sleep()
    (out + task).store(call("syscall", _SYS_GETTID))


def thread_ids(tasks=32):
    program = program_of(lambda: _note_thread(tasks, out := empty(tasks, dtype="int64")) or out)
    return set(program()[0].tolist())


@Kernel
def _add_rotated(task, tasks, source, target):
    """A task that runs twice, early or never leaves a cell wrong for good."""
    for cell in loop(_CELLS, start=task, step=tasks):
        other = source + (cell + _CELLS // 2) % _CELLS
        (target + cell).store((target + cell).index() + other.index())
        other.store(other.index() * 0)


@Kernel
def _increment(task, tasks, cells):
    for cell in loop(_CELLS, start=task, step=tasks):
        (cells + cell).store((cells + cell).index() + 1)


@Kernel
def _count_down(_, left, is_done):
    left.store(left.index() - 1)
    is_done.store_first(choose(left.index() < 1, 1, floats(0)))


def _rounds(left, a, b):
    emit(top := Label())
    _increment(_CELLS, _CELLS, a)
    for there, back in (2, 7), (64, 1), (3, 4):
        _add_rotated(there, there, a, b)
        _add_rotated(back, back, b, a)
    _count_down(1, left, is_done := empty(1, dtype="bool"))
    emit(Jump(top, [is_done]))


def _arguments(rounds):
    return torch.tensor([rounds]), *(torch.zeros(_CELLS, dtype=torch.int64) for _ in "ab")


@functools.cache
def _counting():
    return program_of(_rounds, *_arguments(0))


def count_rounds(rounds=ROUNDS):
    """The values in the cells after a native loop of launches. Each should be `rounds`."""
    _counting()(*(arguments := _arguments(rounds)))
    return set(arguments[1].tolist())
