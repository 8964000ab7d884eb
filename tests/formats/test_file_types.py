"""Files that people take for models are named for what they are."""

import gzip
import io
import os
import pickle
import re

import numpy as np
import pytest
import safetensors.numpy
import torch
from support.damage import zipped

import dl4py
from dl4py import FormatError, nd4j

LFS = b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n"


def written(write):
    write(stream := io.BytesIO())
    return stream.getvalue()


def by_torch(**options):
    return written(lambda file: torch.save({"w": torch.ones(2)}, file, **options))


MIXUPS = {
    "an empty file": b"",
    "zeros": bytes(5000),
    "Git LFS pointer": LFS,
    "HTML page": b'\n\n<!DOCTYPE html>\n<html lang="en">',
    "XML": b'<?xml version="1.0"?><Error><Code>AccessDenied</Code></Error>',
    "text that starts with 'Entry not found'": b"Entry not found",
    "a pickle": pickle.dumps([1]),
    "torch.save": by_torch(_use_new_zipfile_serialization=False),
    "PyTorch archive": by_torch(),
    "safetensors": safetensors.numpy.save({"w": np.ones(2)}),
    "TensorFlow Lite": b"\x1c\0\0\0TFL3\x14\0\x20\0",
    "a NumPy array": written(lambda file: np.save(file, np.ones(2))),
    "NumPy arrays": written(lambda file: np.savez(file, w=np.ones(2))),
    "compressed file": gzip.compress(b"model"),
    "zipped with its folder": zipped({"model/configuration.json": "{}"}),
    "Unpack it": zipped({"model.onnx": ""}),
    "DL4J configuration alone": b'{\n  "backpropType" : "Standard"}',
    "Hugging Face configuration": b'{"architectures": ["BertModel"]}',
}


@pytest.mark.parametrize("kind", MIXUPS)
def test_a_mixup_is_named(kind, tmp_path):
    (path := tmp_path / "model.onnx").write_bytes(MIXUPS[kind])
    with pytest.raises(FormatError, match=rf"model\.onnx: expected .* found .*{re.escape(kind)}"):
        dl4py.load(path)


def test_weights_and_arrays_are_looked_at_too(tmp_path):
    (pointer := tmp_path / "pointer").write_bytes(LFS)
    (model := tmp_path / "model.json").write_text('{"class_name": "Sequential", "config": {}}')
    for read in lambda: dl4py.load(model, weights=pointer), lambda: nd4j.read_binary(pointer):
        with pytest.raises(FormatError, match=r"pointer: expected .* Git LFS"):
            read()


def test_a_pipe_is_not_waited_for(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(FormatError, match="a pipe"):
        dl4py.load(tmp_path / "pipe")
    with pytest.raises(FormatError, match="a folder"):
        dl4py.load(tmp_path)
