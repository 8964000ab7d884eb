"""Train a classifier on a CSV file, stop at its best epoch, and write an evaluation report.

python examples/table.py [FILE.csv]    # numbers, and the class in the last column
"""

import sys
from pathlib import Path

import samples

import dl4py
from dl4py import nn
from dl4py.data import NormalizerStandardize, read_csv
from dl4py.evaluation import EvaluationReport
from dl4py.listeners import EarlyStoppingListener
from dl4py.train import Adam

out = Path("dl4py-examples/table")
out.mkdir(parents=True, exist_ok=True)
path = Path(sys.argv[1]) if sys.argv[1:] else samples.tumours(out / "tumours.csv")

# The validation rows choose the epoch, so the report needs rows of its own.
rest, test = read_csv(path, label=-1).split(0.25)
training, validation = rest.split(0.2)

model = nn.MultiLayerNetwork(
    [
        nn.DenseLayer(n_out=32, activation="relu"),
        nn.OutputLayer(n_out=len(training.class_names), dropout=nn.Dropout(rate=0.2)),
    ],
    input_type=nn.InputType.feed_forward(len(training.feature_names)),
    updater=Adam(0.01),
    l2=1e-3,
    seed=1,
)
model.preprocessor = NormalizerStandardize().fit(training)

history = model.fit(
    training,
    epochs=100,
    validation_data=validation,
    listeners=[EarlyStoppingListener(patience=5)],
)
history.plot().savefig(out / "training.png")

report = model.evaluate(test, evaluations=EvaluationReport())
report.save(out / "report.html", title=path.name, examples=test.features)
print(report.stats())

dl4py.save(model, out / "model.zip")  # with the normaliser, so `dl4py predict` takes raw rows
print(f"Open {out / 'report.html'}")
