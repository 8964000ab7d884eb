"""The other frameworks, each at its best. A process imports only the one that it times."""

import os


def threads():
    return int(os.environ.get("OMP_NUM_THREADS", 0)) or len(os.sched_getaffinity(0))


def by_layer(table):
    """dl4py's parameter table as {layer: {key: array}}, in its order."""
    layers = {}
    for name, array in table.items():
        layer, _, key = name.rpartition("_")
        layers.setdefault(layer, {})[key] = array
    return layers
