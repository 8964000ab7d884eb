"""TensorLists and TensorArrays.

A TensorArray's ops are chained by a "flow", a float that means nothing to TensorFlow. Here the flow
is the list itself, and it is the handle that means nothing.
"""

from dl4py import ops
from dl4py.formats.importing.rules import forward
from dl4py.formats.tensorflow import rule
from dl4py.graph import Shape, Value
from dl4py.ops.lists import (
    ConcatList,
    ListItemShape,
    ListLength,
    NewList,
    ReadList,
    ResizeList,
    SplitIntoList,
    WriteList,
)
from dl4py.ops.ranges import arange
from dl4py.ops.requiring import require

# Where a rule ignores `dtype`, `element_dtype` or `shape_type`, its inputs tell the same.


def _new(shape: Value, length: Value | int, dtype: str, grows: bool = False) -> Value:
    graph = shape.graph.active
    count = length if isinstance(length, Value) else graph.constant(length, "int64")
    return NewList(grows)(graph.constant(0, dtype), shape, count)


def _item_shape(shape: Shape | None, beside: Value) -> Value:
    sizes = -1 if shape is None else [-1 if size is None else size for size in shape]
    return beside.graph.active.constant(sizes, "int64")


def _rows(x: Value) -> Value:
    return ops.gather(ops.shape_of(x), 0, axis=0)


@rule("EmptyTensorList")
def empty(shape: Value, limit: Value, *, element_dtype: str, shape_type: str = "") -> Value:
    return _new(shape, 0, element_dtype)


@rule("TensorListReserve")
def reserve(shape: Value, length: Value, *, element_dtype: str, shape_type: str = "") -> Value:
    return _new(shape, length, element_dtype)


@rule("TensorListFromTensor")
def from_tensor(x: Value, shape: Value, *, element_dtype: str, shape_type: str = "") -> Value:
    return WriteList()(_new(shape, rows := _rows(x), element_dtype), arange(rows, x), x)


@rule("TensorListScatter", "TensorListScatterV2")
def scatter(
    x: Value,
    indices: Value,
    shape: Value,
    length: Value | None = None,
    *,
    element_dtype: str,
    shape_type: str = "",
) -> Value:
    start = _new(shape, 0 if length is None else ops.maximum(length, 0), element_dtype)
    return scatter_into(start, x, indices, element_dtype=element_dtype)


@rule("TensorListScatterIntoExistingList")
def scatter_into(list: Value, x: Value, indices: Value, *, element_dtype: str) -> Value:
    return WriteList(grows=True)(list, indices, x)


@rule("TensorListSplit")
def split(
    x: Value, shape: Value, lengths: Value, *, element_dtype: str, shape_type: str = ""
) -> Value:
    return SplitIntoList()(_new(shape, _rows(lengths), element_dtype), x, lengths)


@rule("TensorListSetItem")
def set_item(
    list: Value,
    index: Value,
    item: Value,
    *,
    element_dtype: str,
    resize_if_index_out_of_bounds: bool = False,
) -> Value:
    return WriteList(resize_if_index_out_of_bounds)(list, index, item)


@rule("TensorListPushBack")
def push_back(list: Value, item: Value, *, element_dtype: str) -> Value:
    return WriteList(grows=True)(list, ListLength()(list), item)


@rule("TensorListPopBack")
def pop_back(list: Value, shape: Value, *, element_dtype: str) -> tuple[Value, Value]:
    last = ListLength()(list) - 1
    return ResizeList()(list, last), ReadList()(list, last, shape)


@rule("TensorListGetItem", "TensorListGather")
def read(list: Value, indices: Value, shape: Value, *, element_dtype: str) -> Value:
    return ReadList()(list, indices, shape)


@rule("TensorListStack")
def stack(list: Value, shape: Value, *, element_dtype: str, num_elements: int = -1) -> Value:
    length = ListLength()(list)
    if num_elements == -1:
        return ReadList()(list, arange(length, list), shape)
    message = f"expected a list of {num_elements} items"
    indices = require(arange(num_elements, list), ops.equal(length, num_elements), message)
    return ReadList()(list, indices, shape)


@rule("TensorListConcatV2")
def concat(
    list: Value, shape: Value, lengths: Value, *, element_dtype: str, shape_type: str = ""
) -> tuple[Value, ...]:
    return ConcatList().outputs(list, shape, lengths)


@rule("TensorListConcat")
def concat_v1(
    list: Value, *, element_dtype: str, element_shape: Shape | None = None
) -> tuple[Value, ...]:
    return ConcatList().outputs(list, _item_shape(element_shape, list), [])


@rule("TensorListLength")
def length(list: Value) -> Value:
    return ops.cast(ListLength()(list), "int32")


@rule("TensorListElementShape")
def element_shape(list: Value, *, shape_type: str) -> Value:
    return ops.cast(ListItemShape()(list), shape_type)


@rule("TensorArrayV3")
def array(
    size: Value,
    *,
    dtype: str,
    element_shape: Shape | None = None,
    dynamic_size: bool = False,
    clear_after_read: bool = True,
    identical_element_shapes: bool = False,
    tensor_array_name: str = "",
) -> tuple[Value, Value]:
    """The last three save memory, forbid more or give a name. None changes a result."""
    flow = _new(_item_shape(element_shape, size), size, dtype, dynamic_size)
    return ops.identity(flow), flow


@rule("TensorArrayWriteV3", "TensorArrayScatterV3")
def array_write(handle: Value, indices: Value, x: Value, flow: Value) -> Value:
    return WriteList()(flow, indices, x)


@rule("TensorArrayReadV3", "TensorArrayGatherV3")
def array_read(
    handle: Value, indices: Value, flow: Value, *, dtype: str, element_shape: Shape | None = None
) -> Value:
    return ReadList()(flow, indices, _item_shape(element_shape, flow))


@rule("TensorArraySplitV3")
def array_split(handle: Value, x: Value, lengths: Value, flow: Value) -> Value:
    return SplitIntoList()(flow, x, lengths)


@rule("TensorArrayConcatV3")
def array_concat(
    handle: Value, flow: Value, *, dtype: str, element_shape_except0: Shape | None = None
) -> tuple[Value, ...]:
    shape = None if element_shape_except0 is None else (None, *element_shape_except0)
    return ConcatList().outputs(flow, _item_shape(shape, flow), [])


@rule("TensorArraySizeV3")
def array_size(handle: Value, flow: Value) -> Value:
    return length(flow)


rule("TensorListResize")(forward(ResizeList(), "list length"))
