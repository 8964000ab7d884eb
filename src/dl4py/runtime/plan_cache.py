"""The plans that an executor keeps, of which there is one for each shape of its feeds."""

from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

from dl4py.forking import new_lock

FEWEST, MOST = 16, 96
BUDGET = 64 << 20
"""In bytes. Plans are kept beyond the `FEWEST` while they take no more than this."""

_Plan = TypeVar("_Plan")


class PlanCache(Generic[_Plan]):
    """The least recently used goes first. Two threads may build one plan, and neither waits."""

    def __init__(self, build: Callable[..., _Plan], size_of: Callable[[_Plan], int]) -> None:
        self._build, self._size_of = build, size_of
        self._plans: OrderedDict[Hashable, _Plan] = OrderedDict()
        self._lock = new_lock()

    def __len__(self) -> int:
        return len(self._plans)

    def __call__(self, *key: Hashable) -> _Plan:
        with self._lock:
            if (plan := self._plans.pop(key, None)) is not None:
                self._plans[key] = plan
                return plan
        plan = self._build(*key)
        with self._lock:
            self._plans[key] = plan
            while len(self) > MOST or (len(self) > FEWEST and self._size() > BUDGET):
                self._plans.popitem(last=False)
        return plan

    def _size(self) -> int:
        """Without the largest, which has packed the weights that all of them share."""
        sizes = [*map(self._size_of, self._plans.values())]
        return sum(sizes) - max(sizes)
