"""A transformer as PyTorch exported it. Both sides open the same file."""

import shutil

import numpy as np

from rows import files
from rows.row import Row, onnx_peers

BATCH, TOKENS, WIDTH, LAYERS, WORDS = 8, 128, 384, 6, 30522


def _download(path):
    from huggingface_hub import hf_hub_download

    shutil.copy(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), path)


def file():
    return files.prepared("minilm.onnx", _download)


def feeds(batch=BATCH, tokens=TOKENS):
    random = np.random.default_rng(0)
    ids = random.integers(WORDS, size=(batch, tokens))
    mask = np.arange(tokens) <= random.integers(tokens // 2, tokens, (batch, 1))
    return {"input_ids": ids, "attention_mask": mask.astype("int64"), "token_type_ids": 0 * ids}


def rows():
    row = Row(
        name="minilm",
        title=f"MiniLM inference, {BATCH} × {TOKENS} tokens",
        target=1.0,
        flops=2 * BATCH * TOKENS * LAYERS * (12 * WIDTH**2 + 2 * TOKENS * WIDTH),
        model=lambda setup: setup.load(file()),
        data=lambda setup: feeds(),
        peers=onnx_peers(file, feeds),
    )
    return [row, row.in_bfloat16()]
