"""`sd.bitwise`: ops on the bits of integers."""

from __future__ import annotations

from dl4py.samediff.namespaces.generated import GeneratedBitwise


class SDBitwise(GeneratedBitwise):
    """`sd.bitwise`: ops on the bits of integers."""
