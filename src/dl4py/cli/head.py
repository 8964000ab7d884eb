"""Finds a classifier's head, puts a new one in its place and gives that a good start."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from sklearn.linear_model import LogisticRegression

from dl4py import nn
from dl4py.cli import graphs
from dl4py.data import DataSet
from dl4py.errors import ConfigurationError, DataError, unknown_name
from dl4py.nn.network import Network
from dl4py.nn.transfer import TransferLearning
from dl4py.samediff import SameDiff

_INVERSE_PENALTY = 10


def find_cut(model: Network | SameDiff) -> str:
    """The layer that feeds the last one with weights, if that one scores classes.

    A model without a head, such as a Keras application without its top, is cut at its output.
    """
    if isinstance(model, SameDiff):
        return graphs.find_cut(model)
    configuration = model._configuration
    if len(model.outputs) != 1:
        raise ConfigurationError(f"the model has the outputs {model.outputs}. Choose a --cut")
    weighted = {p.vertex for p in model._assembly.parameters if p.role == "weight"}
    name = output = model.outputs[0]
    while (
        name in configuration.vertices and len(inputs := configuration.vertices[name].inputs) == 1
    ):
        if name in weighted:
            # A map of features, still to be pooled, is a body's last layer and not a head.
            is_head = output in model._assembly.objectives or set(
                model._assembly.types[name].output.space
            ) <= {1}
            return inputs[0] if is_head else output
        name = inputs[0]
    return output


class NewHead(NamedTuple):
    transfer: TransferLearning[Any]
    features: str
    """What the head takes."""


def with_new_head(model: Network | SameDiff, cut: str, classes: int) -> NewHead:
    """Everything that `cut` does not need is removed. Maps of features are averaged."""
    transfer: TransferLearning[Any]
    if isinstance(model, SameDiff):
        type, kept = graphs.type_at(model, cut), set(model.variables)
        transfer = TransferLearning(model).declare(cut, type)
    else:
        configuration = model._configuration
        if cut not in configuration.vertices and cut not in configuration.inputs:
            raise unknown_name("layer to cut at named", cut, configuration.vertices)
        kept, transfer = configuration.ancestors(cut), TransferLearning(model)
        transfer._network_settings["tbptt_length"] = None  # the new head judges whole sequences
        for name in configuration.vertices.keys() - kept:
            transfer.remove_vertex_keep_connections(name)
        type = configuration.inputs.get(cut) or model._assembly.types[cut].output

    def free(name: str) -> str:
        return free(f"new_{name}") if name in kept or name in model.inputs else name

    if type.rank > 2:
        transfer.add_layer(free("head_pool"), nn.GlobalPoolingLayer(pooling_type="avg"), cut)
        cut = free("head_pool")
    head = free("head")
    transfer.add_layer(head, nn.OutputLayer(n_out=classes), cut).set_outputs(head)
    return NewHead(transfer, cut)


def solve_head(model: Network | SameDiff, source: str, batches: Iterable[DataSet]) -> None:
    """Fit the new head alone, by logistic regression on its features.

    A random head would need more steps than a small folder gives, and until then its gradients
    would be noise that damages the trained layers.
    """
    [head] = model.outputs
    pairs = [(_values(model, source, batch), batch.labels) for batch in batches]
    features, labels = (np.concatenate(parts) for parts in zip(*pairs, strict=True))
    if not np.isfinite(features).all():
        raise DataError(
            f"the model gives NaN or infinity at {source!r} for this data. Check the features "
            "for missing or huge values"
        )
    # One scale for all features: the penalty then means the same for every model.
    centre = features.mean(axis=0, dtype=float)
    spread = np.linalg.norm(features - centre) / np.sqrt(len(features)) or 1.0
    fitted = LogisticRegression(C=_INVERSE_PENALTY, max_iter=500).fit(
        (features - centre) / spread, labels
    )
    weights, bias = fitted.coef_.T / spread, fitted.intercept_
    if weights.shape[1] == 1:  # for two classes, scikit-learn gives the difference of the logits
        weights, bias = weights * [-0.5, 0.5], bias * [-0.5, 0.5]
    for key, array in ("W", weights), ("b", bias - centre @ weights):
        model._variables.assign(f"{head}_{key}", array, features.dtype.name)


def _values(model: Network | SameDiff, name: str, batch: DataSet) -> Any:
    masks: Any = {"features_mask": batch.features_mask} if isinstance(model, Network) else {}
    return model.output(batch.features, [name], **masks)[name]
