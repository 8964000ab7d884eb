"""A network takes floats, as in DL4J, even where its Keras file declared integers or booleans."""

import ml_dtypes
import numpy as np

from dl4py import ops
from dl4py.graph import Value
from dl4py.nn.keras.core import Encoding
from dl4py.nn.layer import Layer, unwrapped
from dl4py.nn.layers.embedding import LookupLayer
from dl4py.nn.network import Network
from dl4py.ops.requiring import require


def exact_limit(dtype: str) -> int:
    """From here on, one float stands for several whole numbers."""
    return int(2 ** (ml_dtypes.finfo(dtype).nmant + 1))  # type: ignore[no-untyped-call]


def as_declared(name: str, x: Value, dtype: str) -> Value:
    """Refuses floats that are no such numbers, and those that may have been rounded."""
    whole, limit = ops.cast(x, dtype), exact_limit(x.dtype)
    fits, wanted = ops.equal(ops.cast(whole, x.dtype), x), f"{dtype} values"
    if dtype != "bool" and np.iinfo(dtype).max >= limit:
        fits = ops.logical_and(fits, ops.less(ops.absolute(x), limit))
        wanted += f" below {limit}"
    return require(whole, fits, f"input {name!r} takes {wanted}")


def remarks_on_ids(network: Network) -> list[str]:
    """On layers that know ids which the file cannot be given."""
    configuration = network._configuration
    if not any(type.dtype for type in configuration.inputs.values()):
        return []
    limit = exact_limit(configuration.dtype)
    return [
        f"its {configuration.dtype} inputs hold ids only below {limit}, and layer {name!r} knows "
        f"{largest}. Save network.to_samediff() for integer inputs"
        for name, layer in network.layers.items()
        if (largest := _largest_id(layer)) >= limit
    ]


def _largest_id(layer: Layer) -> int:
    match unwrapped(layer):
        case LookupLayer(n_in=int(count)) | Encoding(vocabulary=None, count=count):
            return count - 1
        case Encoding(vocabulary=[*known]):
            return max(map(abs, known), default=0)
    return 0
