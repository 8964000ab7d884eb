"""Each normaliser against DL4J's, and through normalizer.bin in both directions."""

import numpy as np
import pytest

import dl4py
from dl4py import DataSet, data, nn

RNG = np.random.default_rng(0)
STEPS, IMAGES, LABELS = (RNG.uniform(0, 255, s) for s in [(5, 4, 6), (5, 3, 2, 7), (5, 2)])
MASK = (np.arange(6) < np.array([[6], [2], [4], [1], [5]])).astype(float)
ARRAYS = STEPS, IMAGES, LABELS, MASK
DATA = {
    "steps": (DataSet(STEPS, LABELS, MASK), "new DataSet(arrays[0], arrays[2], arrays[3], null)"),
    "images": (DataSet(IMAGES, LABELS), "new DataSet(arrays[1], arrays[2])"),
    "both": (
        DataSet({"steps": STEPS, "images": IMAGES}, {"out": LABELS}, {"steps": MASK}),
        "new MultiDataSet(new INDArray[] {arrays[0], arrays[1]}, new INDArray[] {arrays[2]},"
        " new INDArray[] {arrays[3], null}, null)",
    ),
}
WITH_LABELS = "; n.fitLabel(true)"
STORED = [
    ("steps", data.NormalizerStandardize(fit_label=True), f"NormalizerStandardize(){WITH_LABELS}"),
    ("images", data.NormalizerStandardize(), "NormalizerStandardize()"),
    (
        "steps",
        data.NormalizerMinMaxScaler(-1, 3, fit_label=True),
        f"NormalizerMinMaxScaler(-1, 3){WITH_LABELS}",
    ),
    (
        "images",
        data.ImagePreProcessingScaler(-1, 3, max_pixel_val=1023),
        "ImagePreProcessingScaler(-1, 3, 10)",
    ),
    ("both", data.MultiNormalizerStandardize(), "MultiNormalizerStandardize()"),
    (
        "both",
        data.MultiNormalizerMinMaxScaler(-1, 3, fit_label=True),
        f"MultiNormalizerMinMaxScaler(-1, 3){WITH_LABELS}",
    ),
    (
        "both",
        data.MultiNormalizerHybrid(
            inputs={"images": data.NormalizerMinMaxScaler(-1, 3)},
            all_outputs=data.NormalizerStandardize(),
        ),
        "MultiNormalizerHybrid().minMaxScaleInput(1, -1, 3).standardizeAllOutputs()",
    ),
]
NOT_STORED = [
    ("images", data.VGG16ImagePreProcessor(), "VGG16ImagePreProcessor()"),
    (
        "both",
        data.ImageMultiPreProcessingScaler(["images"], -1, 3),
        "ImageMultiPreProcessingScaler(-1, 3, new int[] {1})",
    ),
]


def in_java(jvm, kind, code):
    """Run code that makes the normaliser `n` from the data `d`, and scale the data with it."""
    result = "n.transform(d); return new Object[] {d.getFeatures(), d.getLabels()};"
    return jvm.evaluate(f"var d = {DATA[kind][1]}; {code}; {result}", *ARRAYS)


def assert_same(ours, theirs):
    for found, expected in zip((ours.features, ours.labels), theirs, strict=True):
        several = isinstance(found, dict)
        for a, b in zip(found.values(), expected, strict=True) if several else [(found, expected)]:
            # DL4J gathers the statistics of images in float32, whatever their type.
            np.testing.assert_allclose(a, b, rtol=0, atol=1e-6 if a.ndim == 4 else 1e-9)


@pytest.mark.parametrize(("kind", "normalizer", "java"), STORED)
def test_both_ways(jvm, tmp_path, kind, normalizer, java):
    dataset, ours, theirs = DATA[kind][0], tmp_path / "ours.zip", tmp_path / "theirs.zip"
    network = (
        nn.GraphBuilder(dtype="float64")  # as the data
        .add_input("steps", nn.InputType.recurrent(4))
        .add_input("images", nn.InputType.convolutional(2, 7, 3))
        .add_layer("a", nn.GlobalPoolingLayer(), "steps")
        .add_layer("b", nn.GlobalPoolingLayer(), "images")
        .add_layer("out", nn.OutputLayer(n_out=2), "a", "b")
        .set_outputs("out")
        .build()
    )
    dl4py.save(network, theirs)
    add = f'ModelSerializer.addNormalizerToModel(new File("{theirs}"), n)'
    expected = in_java(jvm, kind, f"var n = new {java}; n.fit(d); {add}")
    assert_same(dl4py.load(theirs).preprocessor(dataset), expected)

    network.preprocessor = normalizer.fit(dataset)
    assert_same(normalizer(dataset), expected)
    dl4py.save(network, ours)
    restore = f'ModelSerializer.restoreNormalizerFromFile(new File("{ours}"))'
    assert_same(
        normalizer(dataset), in_java(jvm, kind, f"{type(normalizer).__name__} n = {restore}")
    )


@pytest.mark.parametrize(("kind", "normalizer", "java"), NOT_STORED)
def test_those_without_a_file(jvm, kind, normalizer, java):
    assert_same(normalizer(DATA[kind][0]), in_java(jvm, kind, f"var n = new {java}"))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_constant_feature_is_only_centred(jvm, tmp_path, dtype):
    seen = np.array([[1, 0, 5, 0, 0], [3, 0, 5, 1.8e-5, 2.2e-5]], dtype)
    unseen, path = np.array([[4, 1, 7, 1, 1]], dtype), tmp_path / "model.zip"
    dl4py.save(nn.MultiLayerNetwork([nn.OutputLayer(n_in=5, n_out=2)]), path)
    expected = jvm.evaluate(
        f"""var n = new NormalizerStandardize();
        n.fit(new DataSet(arrays[0], arrays[0]));
        ModelSerializer.addNormalizerToModel(new File("{path}"), n);
        n.transform(arrays[1]);
        return arrays[1];""",
        seen,
        unseen,
    )
    for normalizer in dl4py.load(path).preprocessor, data.NormalizerStandardize().fit(seen):
        np.testing.assert_allclose(normalizer(unseen), expected, rtol=1e-6)
        np.testing.assert_allclose(normalizer.revert(expected), unseen, rtol=1e-6)
