"""ONNX models. The rules need no `onnx` package, which only files need."""

from dl4py.formats.importing.rules import FRAMEWORKS

rule = FRAMEWORKS["onnx"]
