"""Train an LSTM to predict a text's next character, and let it write.

python examples/characters.py [FILE.txt]    # 100,000 characters or more
"""

import math
import sys
from pathlib import Path

import numpy as np
import samples
from numpy.lib.stride_tricks import sliding_window_view

import dl4py
from dl4py import nn
from dl4py.train import Adam

STEPS, TEMPERATURE = 100, 0.6

out = Path("dl4py-examples/characters")
out.mkdir(parents=True, exist_ok=True)
path = Path(sys.argv[1]) if sys.argv[1:] else samples.python_reference(out / "reference.txt")
alphabet, codes = np.unique(list(path.read_text("utf-8")), return_inverse=True)

# Each character's label is the one after it. The last tenth of the text is held out.
passages = sliding_window_view(codes, STEPS + 1)[::STEPS]
training, held_out = (
    dl4py.DataSet(part[:, :-1], part[:, 1:])
    for part in np.split(passages, [len(passages) * 9 // 10])
)

model = nn.MultiLayerNetwork(
    [
        nn.EmbeddingSequenceLayer(n_in=len(alphabet), n_out=32, activation="identity"),
        nn.LSTM(n_out=192, activation="tanh"),
        nn.RnnOutputLayer(n_out=len(alphabet)),
    ],
    input_type=nn.InputType.feed_forward(None),
    updater=Adam(0.01),
    tbptt_length=50,  # the state runs through a passage, and the gradient through half of it
    seed=1,
)
model.fit(training, epochs=3)
dl4py.save(model, out / "model.zip")

bits = model.score(held_out) / STEPS / math.log(2)  # a sequence's loss is a sum over its steps
print(f"{bits:.2f} bits for each held-out character\n")

rng, code = np.random.default_rng(0), codes[0]
for _ in range(400):
    print(alphabet[code], end="")
    odds = model.rnn_time_step([[code]]).ravel().astype("float64") ** (1 / TEMPERATURE)
    code = rng.choice(len(alphabet), p=odds / odds.sum())
print()
