"""ONNX models. The rules need no `onnx` package, which only files need."""

from dl4py.formats.importing.rules import FRAMEWORKS

NAMES = "class_names", "feature_names"
"""Attributes of a model, and the metadata keys that hold them as JSON lists."""

rule = FRAMEWORKS["onnx"]
