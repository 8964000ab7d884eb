"""Fine-tune ResNet-18 on a folder of pictures, and serve it with ONNX Runtime.

python examples/photos.py [FOLDER]    # one subfolder for each class
"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnxruntime
import samples
from PIL import Image

import dl4py
from dl4py import nn
from dl4py.data import ImageFolder
from dl4py.train import Adam

SIDE = 128  # ResNet takes any size: 224 sees finer detail, for three times the work

out = Path("dl4py-examples/photos")
out.mkdir(parents=True, exist_ok=True)
folder = sys.argv[1] if sys.argv[1:] else samples.digits(out / "digits")

resnet = dl4py.load("zoo:resnet18")
preprocessor = replace(resnet.preprocessor, height=SIDE, width=SIDE)
training, held_out = ImageFolder(folder, preprocessor, crop=0.8).split(0.25)

# Keep the first two stages, train the other two gently, and the new head faster.
model = (
    dl4py.TransferLearning(resnet)
    .fine_tune_configuration(updater=Adam(3e-4), seed=1)
    .set_feature_extractor("layer2.1")
    .remove_output_layer()
    .add_layer(nn.OutputLayer(name="probabilities", n_out=len(training.class_names)))
    .build()
)
model.set_learning_rate(3e-3, layer="probabilities")
model.preprocessor = preprocessor

model.fit(training, epochs=4, batch_size=16, validation_data=held_out)
print(model.evaluate(held_out).stats())

dl4py.save(model, out / "model.zip")  # for dl4py and for DL4J
dl4py.save(model, out / "model.onnx")

session = onnxruntime.InferenceSession(out / "model.onnx")  # it resizes and scales by itself
for path in held_out.paths[::10][:5]:
    pixels = np.asarray(Image.open(path).convert("RGB"))
    [[row]] = session.run(None, {"raw_input": pixels[None]})
    print(f"{path}: {model.class_names[row.argmax()]} ({row.max():.0%})")
