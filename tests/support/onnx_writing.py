"""Running and inspecting the ONNX files that dl4py writes."""

from collections import Counter

import onnx
import onnxruntime


def session_of(model, optimized=""):
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(optimized)
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return onnxruntime.InferenceSession(model, options)


def run_file(path, feeds):
    onnx.checker.check_model(path, full_check=True)
    return session_of(path).run(None, feeds)


def node_counts(graph):
    """By type, with the nodes of subgraphs."""
    bodies = (x.g for node in graph.node for x in node.attribute if x.HasField("g"))
    return sum(map(node_counts, bodies), Counter(node.op_type for node in graph.node))


class Refusals:
    """The samples that cannot be written, under a part of the message that says why.

    A word is an op's name, for all its samples, or "name-2" for one.
    """

    def __init__(self, by_reason):
        self._reasons = {word: why for why, words in by_reason.items() for word in words.split()}

    def reason(self, name, number):
        return self._reasons.get(f"{name}-{number}") or self._reasons.get(name)

    def without_a_sample(self, samples):
        """The words that stand for none of these pairs of a name and a number."""
        return self._reasons.keys() - {x for name, at in samples for x in (name, f"{name}-{at}")}
