"""The threads that run a launch. It ends when its tasks are done, whichever threads took part.

The caller deals each thread a range of tasks, so that a thread mostly reads what it wrote in the
kernel before. One that has finished its range steals from the far end of the others. So the caller
waits only for tasks that have begun, and never for a worker that is asleep or has no core.

A thread reads a launch's function and cells only while it holds one of its tasks, and the launch
cannot end meanwhile. So a worker may be any number of launches late.
"""

import ctypes
import functools
import os
import time
from collections.abc import Callable, Iterator

import torch

from dl4py.kernels import openmp
from dl4py.kernels.compiling import native
from dl4py.kernels.language import Bit, Index, Int, choose, counter, least, loop, when
from dl4py.kernels.language.atomics import Word, call, fence, nanoseconds, pause, repeat

MOST_CELLS = 4096
_MOST_THREADS = 1024

_WORKER_SPIN = 300_000  # ns. It outlasts the Python between two steps
_CALLER_SPIN = 200_000
_PAUSES = 64  # between two looks at the clock
_APART = 16  # words. Cores fetch cache lines in pairs
_FIRST_SEAT = 2 * _APART + MOST_CELLS
_TEAM_BYTES = 8 * (_FIRST_SEAT + _MOST_THREADS * _APART)
_END = 1 << 32  # a range is one word: first + end * _END
_UNSTARTED, _AWAKE, _ASLEEP = range(3)


class _Seat:
    """A thread's place in a team. The caller has seat 0.

    `spare` takes an own thread's handle, or the float mode that a borrowed one came with.
    """

    def __init__(self, team: Word, number: Index) -> None:
        start = team[_FIRST_SEAT + number * _APART]
        self.range, self.state, self.number, self.spare = (start[n] for n in range(4))

    def has_tasks(self) -> Bit:
        end, first = self.range.load().split(_END)
        return first < end

    def wait(self, is_over: Callable[[], Bit], spin: int, *, yields: bool) -> None:
        """Spins for so many nanoseconds, and then sleeps. Whoever ends the wait must `wake` it."""
        turns, deadline = counter(), counter()
        with repeat() as break_if:
            break_if(is_over())
            pause()
            turns.value += 1
            with when((turns.value % _PAUSES).equals(0)):
                if yields:
                    call("sched_yield")
                now = nanoseconds(time.CLOCK_MONOTONIC)
                deadline.value = choose(turns.value.equals(_PAUSES), now + spin, deadline.value)
                with when(now >= deadline.value):
                    self.state.store(_ASLEEP)
                    fence()
                    with when(~is_over()):
                        self.state.futex_wait(_ASLEEP)
                    self.state.store(_AWAKE)
                    turns.value = Int("0")

    def wake(self) -> None:
        with when(self.state.load().equals(_ASLEEP)):
            self.state.store(_AWAKE)
            self.state.futex_wake()


class _Team:
    """The memory that one caller shares with its workers. Zeros are a team with none yet."""

    def __init__(self, address: Int) -> None:
        self._start = start = Word(address)
        self._unfinished, header = start[0], start[_APART]
        self._function, self._sharers, self._float_mode, self._in_region, self.cells = (
            header[n] for n in range(5)
        )

    def _seat(self, number: Index) -> _Seat:
        return _Seat(self._start, number)

    def _work(self, own: Int, *, is_worker: bool) -> None:
        sharers = self._sharers.load()
        for turn in loop(sharers):
            done = counter()
            for task in self._claims(own, (own + turn) % sharers):
                if is_worker:
                    self._float_mode.restore_float_mode()
                call(self._function.load(), task, self.cells.address)
                done.value += 1
            with when(done.value >= 1):
                was_last = self._unfinished.fetch_add(0 - done.value).equals(done.value)
                if is_worker:
                    with when(was_last):
                        self._seat(0).wake()

    def _claims(self, own: Int, owner: Int) -> Iterator[Int]:
        """The tasks that this thread wins from a range."""
        word, is_own = self._seat(owner).range, owner.equals(own)
        with repeat() as break_if:
            break_if(~is_own & self._seat(own).has_tasks())  # the next launch has begun
            end, first = (seen := word.load()).split(_END)
            break_if(first >= end)
            break_if(own >= self._sharers.load())  # a late worker, and a launch for fewer threads
            with when(word.compare_exchange(seen, choose(is_own, seen + 1, seen - _END))):
                yield choose(is_own, first, end - 1)


class Caller(_Team):
    """The thread that launches. `main` is where a worker begins, and `threads` counts them all."""

    def __init__(self, address: Int, threads: Int, main: Int, is_borrowing: bool) -> None:
        super().__init__(address)
        self._threads, self._main, self._is_borrowing = threads, main, is_borrowing

    def launch(self, function: Int, tasks: Int) -> None:
        """Calls the function with each task's number and the `cells`."""
        sharers = least(tasks, self._threads)
        with when(sharers < 2):
            for task in loop(tasks):
                call(function, task, self.cells.address)
        with when(sharers >= 2):
            self._function.store(function)
            self._sharers.store(sharers)
            self._float_mode.save_float_mode()
            self._unfinished.store(tasks)
            for n in loop(sharers):
                self._seat(n).range.store(n * tasks // sharers + (n + 1) * tasks // sharers * _END)
            fence()
            self._recruit(sharers)
            self._work(Int("0"), is_worker=False)
            # To yield here would give a busy neighbour a whole time slice for each launch.
            self._seat(0).wait(lambda: self._unfinished.load() < 1, _CALLER_SPIN, yields=False)

    def _recruit(self, sharers: Int) -> None:
        if self._is_borrowing:
            with when(~self._in_region.is_true()):
                self._in_region.store(1)
                call("GOMP_parallel_start", self._main, self._start.address, self._threads)
        for n in loop(sharers, start=1):
            (seat := self._seat(n)).wake()
            if not self._is_borrowing:
                with when(seat.state.load().equals(_UNSTARTED)):
                    seat.state.store(_AWAKE)  # if no thread can be had, its tasks are stolen
                    seat.number.store(n)
                    call("pthread_create", seat.spare.address, 0, self._main, seat.number.address)

    def dismiss(self) -> None:
        """Gives OpenMP its threads back. The pool's own fall asleep by themselves."""
        if self._is_borrowing:
            with when(self._in_region.is_true()):
                self._in_region.store(0)
                fence()
                for n in loop(self._threads, start=1):
                    self._seat(n).wake()
                call("GOMP_parallel_end")


class _Worker(_Team):
    @classmethod
    def own_thread(cls, number_address: Int) -> None:
        """It lasts as long as the process."""
        number = Word(number_address).load()
        offset = _Seat(Word(Int("0")), number).number.address
        cls(number_address - offset)._serve(number, lambda: Bit("false"))

    @classmethod
    def borrowed_thread(cls, address: Int) -> None:
        """One of OpenMP's, in a region that lasts for the whole `run`."""
        self, number = cls(address), call("omp_get_thread_num") % 2**32
        self._seat(number).spare.save_float_mode()
        self._serve(number, lambda: self._in_region.load().equals(0))
        self._seat(number).spare.restore_float_mode()

    def _serve(self, number: Int, is_dismissed: Callable[[], Bit]) -> None:
        seat = self._seat(number)
        with repeat() as break_if:
            # By yielding, a worker mostly loses a shared core while it holds no task.
            seat.wait(lambda: seat.has_tasks() | is_dismissed(), _WORKER_SPIN, yields=True)
            break_if(is_dismissed())
            self._work(number, is_worker=True)


_IDLE: dict[bool, list[int]] = {False: [], True: []}
"""The teams that no caller has, by whether they borrow their workers."""
_BUSY: set[int] = set()


def run(body: Callable[..., Int], *arguments: int) -> int:
    """Runs `body(caller, *arguments)` as native code, without the GIL.

    Each Python thread that is here has a team to itself, and an equal share of the cores.
    """
    threads = wanted = min(torch.get_num_threads(), _MOST_THREADS)
    if _BUSY:
        threads = max(min(wanted, max(wanted, _cores()) // (len(_BUSY) + 1)), 1)
    # A smaller region than PyTorch's would make OpenMP end its other threads.
    is_borrowing = 1 < threads == wanted and openmp.should_borrow()
    function, idle = _compiled(body, len(arguments), is_borrowing), _IDLE[is_borrowing]
    try:
        team = idle.pop()  # one step, so it needs no lock
    except IndexError:
        team = _new_team()
    try:
        _BUSY.add(team)
        return function(team, threads, *arguments)
    finally:
        _BUSY.discard(team)
        idle.append(team)


@functools.cache
def _compiled(body: Callable[..., Int], count: int, is_borrowing: bool) -> Callable[..., int]:
    def enter(main: Int, team: Int, threads: Int, *arguments: Int) -> Int:
        result = body(caller := Caller(team, threads, main, is_borrowing), *arguments)
        caller.dismiss()
        return result

    openmp.link()
    main = native(_Worker.borrowed_thread if is_borrowing else _Worker.own_thread, 1)
    signature = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * (3 + count))
    return functools.partial(signature(native(enter, 3 + count)), main)


def _new_team() -> int:
    """It is never freed, since its workers outlive the interpreter."""
    calloc, alignment = ctypes.CDLL(None).calloc, 8 * _APART
    calloc.restype = ctypes.c_void_p
    address: int = calloc(_TEAM_BYTES + alignment, 1)
    return address + -address % alignment


@functools.cache
def _cores() -> int:
    return len(os.sched_getaffinity(0))


def _forget_teams() -> None:
    """A forked child has none of their workers."""
    _IDLE.update({False: [], True: []})
    _BUSY.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_teams)
