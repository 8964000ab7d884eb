"""`dl4py demo`: the whole path on scikit-learn's digits, with nothing to download."""

from pathlib import Path

from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from dl4py import nn
from dl4py.data import ImagePreprocessor
from dl4py.display.text import printable
from dl4py.formats import save
from dl4py.nn.transfer import TransferLearning
from dl4py.sources import load
from dl4py.train import Adam


def run(out: Path, device: str) -> None:
    out.mkdir(parents=True, exist_ok=True)
    digits = load_digits()
    images, labels = digits.images[:, None] / 16, digits.target
    low = labels < 5

    print("1. Training a small CNN on the digits 0-4", flush=True)
    source = nn.MultiLayerNetwork(
        [
            nn.ConvolutionLayer(n_out=16, kernel_size=3, name="edges"),
            nn.ConvolutionLayer(n_out=32, kernel_size=3),
            nn.SubsamplingLayer(kernel_size=2),
            nn.DenseLayer(n_out=64, name="features"),
            nn.OutputLayer(n_out=5, name="low_digits"),
        ],
        input_type=nn.InputType.convolutional(8, 8, 1),
        activation="relu",
        convolution_mode="same",
        updater=Adam(3e-3),
        seed=1,
        device=device,
    )
    source.fit(images[low], labels[low], epochs=4)

    print("2. Replacing its head, and fine-tuning on the digits 5-9", flush=True)
    x, held_x, y, held_y = train_test_split(
        images[~low], labels[~low] - 5, test_size=0.3, stratify=labels[~low], random_state=0
    )
    tuned = (
        TransferLearning(source)
        .fine_tune_configuration(updater=Adam(2e-3))
        .set_feature_extractor("edges")
        .remove_output_layer()
        .add_layer(nn.OutputLayer(n_out=5, name="high_digits"))
        .build()
    )
    tuned.class_names = [str(digit) for digit in range(5, 10)]
    tuned.preprocessor = ImagePreprocessor(
        height=8, width=8, color="L", scale=1 / 255, antialias=False
    )
    history = tuned.fit(x, y, epochs=8, validation_data=(held_x, held_y))

    print("3. Saving it for DL4J and for ONNX Runtime, and loading it again")
    save(tuned, out / "model.zip")
    save(tuned, out / "model.onnx")
    history.plot().savefig(out / "training.png")
    accuracy = load(out / "model.zip", device=device).evaluate(held_x, held_y).accuracy
    print(f"Held-out accuracy: {accuracy:.1%} on {len(held_y)} images")
    print(f"Wrote model.zip, model.onnx and training.png to {printable(out)}")
