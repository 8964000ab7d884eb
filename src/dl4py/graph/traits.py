"""What the passes may assume of an op. One that claims nothing is left alone by all of them."""

from enum import Flag, auto


class Trait(Flag):
    NONE = 0
    CAPTURABLE = auto()
    """On floats, it neither reads a tensor's elements nor makes one on the host, in either pass."""
    CAPTURABLE_ON_INTEGERS = auto()
    """Nor does it check integers there, as a division does for zeros."""
    MATMUL = auto()
    """Its time goes into matmuls, which mixed precision computes in bfloat16."""
    BFLOAT16_SAFE = auto()
    """Between two matmuls it may stay in bfloat16."""
    WIDE_PARAMETERS = auto()
    """Only its first input and output then are: parameters and statistics stay float32."""
    ROWWISE = auto()
    """It mixes the entries of an axis only where the output's shape shows that."""
    ALONG_AXIS = auto()
    """It mixes the entries of its first input along its `axis` alone."""
    UNFOLDABLE = auto()
    """It is there for an effect, and so stays even if its inputs are constants."""
    KEEPS_ORDER = auto()
    """It gives its first input another shape, and moves no element."""
    TAKES_POSITIONS = auto()
    """Bounds, indices or sizes say what it takes from its first input."""

    POINTWISE = CAPTURABLE | ROWWISE
    LAYOUT = POINTWISE | BFLOAT16_SAFE
