"""The module that each node and each initializer came from, as each exporter records it."""

import re
from itertools import pairwise

from onnx import GraphProto, ModelProto, NodeProto

from dl4py.formats.importing.scopes import is_generated, scope_of_node, scope_of_tensor
from dl4py.formats.importing.sharing import Merging
from dl4py.formats.onnx.structure import name_of

SCOPE = "dl4py.scope"
"""The key of a node's scope in its metadata, in a file that dl4py wrote."""
_DYNAMO_SCOPES = "pkg.torch.onnx.name_scopes"


class ModulePaths:
    def __init__(self, model: ModelProto) -> None:
        nodes = model.graph.node
        self._is_torchscript = model.producer_name == "pytorch" and not any(
            _DYNAMO_SCOPES in _metadata(node) for node in nodes
        )
        self.merging: Merging = "biases too"
        if model.producer_name == "dl4py":
            self.merging = "nothing"
        elif self._is_torchscript:  # it shares only what is tied, but an optimiser may come after
            self.merging = "uniform values"
        self._initializers = {x.name for x in model.graph.initializer}
        self._owners = {*map(scope_of_tensor, _parameter_names(model.graph))}
        self._written = {_metadata(node).get(SCOPE) for node in nodes}
        self._called: set[str] = set()

    def of_tensor(self, name: str) -> str:
        layer = name.rpartition("_")[0]  # our layers call their parameters LAYER_KEY
        return layer if layer and layer in self._written else scope_of_tensor(name)

    def of_node(self, node: NodeProto) -> str:
        """Nodes must come in running order."""
        metadata, name = _metadata(node), name_of(node)
        if SCOPE in metadata:
            return metadata[SCOPE]
        if listed := metadata.get(_DYNAMO_SCOPES):  # "['', 'layer1', 'layer1.0', 'conv2d']"
            return "".join(re.findall(r"'([^']*)'", listed)[-2:-1])
        if name.startswith("/"):
            return self._first_call(_torchscript_path(name), node)
        if node.op_type == "Constant" or self.restores_parameter(node):
            return scope_of_tensor("".join(node.output[:1]))
        return scope_of_node(name)

    def restores_parameter(self, node: NodeProto) -> bool:
        """TorchScript stores equal parameters once, and names the others with Identity nodes."""
        return (
            self._is_torchscript
            and node.op_type == "Identity"
            and self._initializers.issuperset(node.input)
            and bool(re.fullmatch(r"Identity_\d+", node.name))
            and not any(map(is_generated, node.output))
        )

    def _first_call(self, path: str, node: NodeProto) -> str:
        """TorchScript calls the second call of "fc" "fc_1", which may also be a module's name."""
        first = re.sub(r"_\d+$", "", path)
        is_module = path in self._owners and first not in map(scope_of_tensor, node.input)
        if first in self._called and not is_module:
            return first
        self._called.add(path)
        return path


def _torchscript_path(name: str) -> str:
    """An index repeats its container: "/layer1/layer1.0/conv1/Conv" is in "layer1.0.conv1"."""
    steps = pairwise([*name.split("/")[1:-1], ""])
    return ".".join(step for step, inner in steps if not inner.startswith(f"{step}."))


def _parameter_names(graph: GraphProto) -> list[str]:
    restored = (name for node in graph.node if node.op_type == "Identity" for name in node.output)
    return [*(x.name for x in graph.initializer), *restored]


def _metadata(node: NodeProto) -> dict[str, str]:
    return {entry.key: entry.value for entry in node.metadata_props}
