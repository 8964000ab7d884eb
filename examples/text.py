"""Put a new head on a transformer from an ONNX file, and fine-tune all of it to classify texts.

python examples/text.py [FILE.csv]    # English, in the columns `text` and `label`
"""

import re
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import samples
from huggingface_hub import hf_hub_download
from sklearn.model_selection import train_test_split

import dl4py
from dl4py import nn
from dl4py.train import Adam

ENCODER, WIDTH, MAX_TOKENS = "Xenova/all-MiniLM-L6-v2", 384, 32

out = Path("dl4py-examples/text")
out.mkdir(parents=True, exist_ok=True)
table = pd.read_csv(sys.argv[1] if sys.argv[1:] else samples.definitions(out / "definitions.csv"))
labels, class_names = pd.factorize(table["label"], sort=True)

tokens = Path(hf_hub_download(ENCODER, "vocab.txt")).read_text("utf-8").splitlines()
vocabulary = {token: number for number, token in enumerate(tokens)}


def word_pieces(word: str, prefix: str = "") -> list[str]:
    """BERT's rule: the longest known start of the word, and then the same for what is left."""
    for end in range(len(word), 0, -1):
        if (piece := prefix + word[:end]) in vocabulary:
            return [piece, *word_pieces(word[end:], "##")]
    return ["[UNK]"] if word else []


def encode(texts: list[str]) -> dict[str, np.ndarray]:
    ids = np.zeros((len(texts), MAX_TOKENS), "int64")
    for row, text in zip(ids, texts, strict=True):
        words = re.findall(r"[^\W_]+|\S", text.lower())
        pieces = [piece for word in words for piece in word_pieces(word)][: MAX_TOKENS - 2]
        row[: len(pieces) + 2] = [vocabulary[piece] for piece in ["[CLS]", *pieces, "[SEP]"]]
    return {"input_ids": ids, "attention_mask": np.sign(ids), "token_type_ids": np.zeros_like(ids)}


# A tensor in an ONNX file does not say which axis is time, or what masks it: `declare` does.
token_vectors = nn.InputType.recurrent(WIDTH, format="NWC")
model = (
    dl4py.TransferLearning(dl4py.load(f"hf:{ENCODER}/onnx/model.onnx"))
    .fine_tune_configuration(updater=Adam(3e-5), seed=1)
    .declare("last_hidden_state", token_vectors, mask="attention_mask")
    .add_layer("mean", nn.GlobalPoolingLayer(pooling_type="avg"), "last_hidden_state")
    .add_layer("probabilities", nn.OutputLayer(n_out=len(class_names)), "mean")
    .set_outputs("probabilities")
    .build()
)
model.set_learning_rate(1e-2, layer="probabilities")
model.class_names = [str(name) for name in class_names]

texts, held_texts, y, held_y = train_test_split(
    list(table["text"]), labels, test_size=0.2, stratify=labels, random_state=0
)
model.fit(encode(texts), y, epochs=2, batch_size=16)
print(model.evaluate(encode(held_texts), held_y).stats())

dl4py.save(model, out / "model.onnx")
[probabilities] = model.output(encode(held_texts[:1]))["probabilities"]
print(f"{held_texts[0]!r} is {class_names[probabilities.argmax()]}")
