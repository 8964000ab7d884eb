"""Real data that installed packages ship, written as the files that the examples read.

docs/examples.md credits each data set.
"""

from pathlib import Path
from pydoc_data.topics import topics

import pandas as pd
from PIL import Image
from sklearn.datasets import load_breast_cancer, load_digits

# WordNet 3.0 numbers its nouns one category after another.
WORDNET_CATEGORIES = {
    "animal": range(1_310_000, 2_660_000),
    "artifact": range(2_670_000, 4_610_000),
    "food": range(7_560_000, 7_930_000),
    "person": range(9_500_000, 10_800_000),
    "plant": range(11_600_000, 13_200_000),
}


def digits(folder: Path) -> Path:
    """60 scans each of three handwritten digits that look alike."""
    data = load_digits()
    for name, digit in {"three": 3, "eight": 8, "nine": 9}.items():
        (folder / name).mkdir(parents=True, exist_ok=True)
        for number, ink in enumerate(data.images[data.target == digit][:60]):
            pixels = (255 - ink * 255 / 16).astype("uint8")
            Image.fromarray(pixels).save(folder / name / f"{number}.png")
    return folder


def tumours(path: Path) -> Path:
    """30 measurements of the cell nuclei of 569 breast masses, and the diagnosis."""
    data = load_breast_cancer(as_frame=True)
    data.data.assign(diagnosis=data.target_names[data.target]).to_csv(path, index=False)
    return path


def definitions(path: Path) -> Path:
    """100 dictionary definitions from each of five categories."""
    from timm.data import ImageNetInfo

    wordnet = ImageNetInfo("imagenet-22k")
    rows = [
        (wordnet.label_name_to_description(synset, detailed=True).partition(": ")[2], category)
        for synset in wordnet.label_names()
        for category, numbers in WORDNET_CATEGORIES.items()
        if int(synset[1:]) in numbers
    ]
    table = pd.DataFrame(rows, columns=["text", "label"])
    table.groupby("label").sample(100, random_state=0).to_csv(path, index=False)
    return path


def python_reference(path: Path) -> Path:
    """The chapters of the language reference that `help()` shows, without their line breaks."""
    paragraphs = (" ".join(part.split()) for text in topics.values() for part in text.split("\n\n"))
    path.write_text("\n".join(dict.fromkeys(paragraphs)), "utf-8")
    return path
