"""What flows between layers: a value that knows its axes, and its mask."""

from dataclasses import dataclass, replace
from functools import cached_property

from dl4py import ops
from dl4py.errors import ShapeError
from dl4py.graph import Value
from dl4py.nn.input_type import InputType


@dataclass(frozen=True)
class Signal:
    """What flows between layers: a value, with its layout and its mask."""

    value: Value
    """[batch, channels, *space] whatever the network's layout, so no layer can mix them up."""
    channels_last: bool | None = False
    """The layout that users see. None after a raw reshape: the next layer to care decides."""
    mask: Value | None = None
    """[batch, time] for a sequence, 1 at the real steps; [batch, 1] for rows."""
    keras_masking: bool = False
    """Masked steps hold the recurrent state and are not zeroed, where DL4J zeroes both."""
    mask_enforced: bool = False
    """Inside LastTimeStep and MaskZeroLayer, the only places where DL4J's LSTMs heed a mask."""
    further: tuple["Signal", ...] = ()
    """The other outputs of the layer that gave it, such as a recurrent layer's last state."""

    @staticmethod
    def from_array(array: Value, channels_last: bool | None, mask: Value | None = None) -> "Signal":
        """From a value whose axes lie as users see them."""
        if array.rank == 2:
            return Signal(array, False, mask)
        return Signal(ops.move_axis(array, -1, 1) if channels_last else array, channels_last, mask)

    def to_array(self) -> Value:
        return ops.move_axis(self.value, 1, -1) if self.channels_last else self.value

    def like(self, value: Value) -> "Signal":
        """Another channels-first value with the same layout and mask."""
        return replace(self, value=value, channels_last=value.rank > 2 and self.channels_last)

    def without_mask(self) -> "Signal":
        return replace(self, mask=None, keras_masking=False, mask_enforced=False)

    def zero_masked(self) -> "Signal":
        if self.mask is None or self.keras_masking:
            return self
        return self.like(self.value * self.broadcast_mask())

    def broadcast_mask(self) -> Value:
        """The mask, shaped to broadcast against `value`."""
        assert self.mask is not None
        if self.mask.rank == self.rank:
            return self.mask
        return ops.unsqueeze(self.mask, 1, *range(self.mask.rank + 1, self.rank))

    @property
    def rank(self) -> int:
        return self.value.rank

    @property
    def space_axes(self) -> range:
        return range(2, self.rank)

    @property
    def size(self) -> int:
        """The number of features or channels."""
        if (size := self.type.size) is None:
            raise ShapeError("the size of its input is unknown. Give the input type, or n_in")
        return size

    @cached_property
    def type(self) -> InputType:
        dims = self.value.shape[1:] or (None,)  # an operation may give a shape, or one number
        size, *space = (dim if isinstance(dim, int) else None for dim in dims)
        return InputType(size, tuple(space), bool(self.channels_last))
