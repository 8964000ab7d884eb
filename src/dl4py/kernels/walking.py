"""Runs a table of kernel launches with no Python between them.

The table holds 8-byte words. An entry is its code, its tasks, its number of cells, and for each
cell the number of a base address and what to add to that. By its code, an entry is:

    STOP    the end of a walk
    JUMP    a jump to the position in the place of the tasks, unless its cell points to a true byte
    other   the address of a function, to call with each task's number and the cells
"""

from dl4py.kernels import pool
from dl4py.kernels.language import Int, choose, counter, loop, when
from dl4py.kernels.language.atomics import Word, nanoseconds, repeat

STOP, JUMP = 0, 1
_CLOCK_MONOTONIC_COARSE = 6  # Linux's. It is read in a few cycles
_LONGEST_WALK = 200_000_000  # ns. Python handles signals only between two walks


def walk(table: int, position: int, bases: int) -> int:
    """From one entry to the next stop, whose position it returns."""
    while (position := pool.run(_walk, table, position, bases)) < 0:
        position = ~position
    return position


def _walk(caller: pool.Caller, table: Int, start: Int, bases: Int) -> Int:
    """The position of the stop. If its time is up first, the complement of where to go on."""
    position, deadline = counter(start), nanoseconds(_CLOCK_MONOTONIC_COARSE) + _LONGEST_WALK
    with repeat() as break_if:
        entry = Word(table)[position.value]
        code, tasks, cells = (entry[n].load() for n in range(3))
        break_if(code.equals(STOP))
        for n in loop(cells):
            base = Word(bases)[entry[3 + 2 * n].load()]
            caller.cells[n].store(base.load() + entry[4 + 2 * n].load())
        position.value += 3 + 2 * cells
        with when(code.equals(JUMP)):
            position.value = choose(Word(caller.cells.load()).is_true(), position.value, tasks)
        with when(~code.equals(JUMP)):
            caller.launch(code, tasks)
        break_if(nanoseconds(_CLOCK_MONOTONIC_COARSE) >= deadline)
    return choose(code.equals(STOP), position.value, -1 - position.value)
