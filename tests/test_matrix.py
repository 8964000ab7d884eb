"""From raw files, dl4py, ONNX Runtime and DL4J give the same answer.

For each source format, kind of data and output format, as `finetune` and `convert` write it with
their default settings.
"""

from typing import NamedTuple

import numpy as np
import onnxruntime
import pytest
from PIL import Image
from support import matrix
from support.java_answers import from_fb, from_zip

import dl4py

pytestmark = [
    pytest.mark.parametrize("job", ["finetune", "convert"]),
    pytest.mark.parametrize("kind", matrix.KINDS),
    pytest.mark.filterwarnings("error:.*NativeImageLoader"),
    pytest.mark.filterwarnings("ignore:.*(DL4J predicts the same|did not beat the new head)"),
    # The Java that this warning asks for is the manual's, which runs here.
    pytest.mark.filterwarnings("ignore:.*the model is channels-last"),
]
IN_THE_MANUAL = {"images": "photo.jpg", "tables": "rows.csv", "sequences": "steps.csv"}


class Deployed(NamedTuple):
    model: object
    path: object
    files: list
    expected: np.ndarray


def deployed(job, source, kind, suffix, folder):
    """Also checks that dl4py reopens the file as a model with the same answers."""
    files, given = matrix.KINDS[kind](folder), matrix.SOURCES[source](kind, folder)
    path, is_last = folder / f"deployed{suffix}", source in matrix.CHANNELS_LAST
    if job == "finetune":
        model = dl4py.finetune(given, files.training, out=path, progress=False, **files.options)
    else:
        model = dl4py.load(given)
        if (source, kind, suffix) != ("keras", "images", ".fb"):  # its Rescaling is enough
            model.preprocessor = model.preprocessor or matrix.preprocessor(kind, source)
        dl4py.convert(model, path)
    expected = predicted(model, kind, files.new, is_last)
    assert np.ptp(expected, axis=0).max() > 0.02  # or any input would pass
    assert_same(predicted(dl4py.load(path), kind, files.new, is_last), expected)
    return Deployed(model, path, files.new, expected)


def predicted(model, kind, files, is_last):
    raw = [as_sequence(file, is_last) for file in files] if kind == "sequences" else files
    answers = [model.predict(each) for each in raw]
    classifies = answers[0].probabilities is not None
    return np.concatenate([x.probabilities if classifies else x.values for x in answers])


def as_sequence(file, is_last):
    steps = matrix.read_rows(file)
    return (steps if is_last else steps.T)[None]


def assert_same(found, expected, within=1e-5):
    np.testing.assert_allclose(found, expected, rtol=0, atol=within * np.abs(expected).max())


def tolerance(model):
    """A graph's antialiased resize is within one level of Pillow's."""
    return 3e-3 if getattr(model.preprocessor, "antialias", False) else 1e-5


@pytest.mark.sweep
@pytest.mark.parametrize("source", matrix.SOURCES)
def test_onnx_runtime(tmp_path, job, source, kind):
    model, path, files, expected = deployed(job, source, kind, ".onnx", tmp_path)
    read = {
        "images": lambda file: np.asarray(Image.open(file))[None],
        "tables": matrix.read_rows,
        "sequences": lambda file: as_sequence(file, source in matrix.CHANNELS_LAST),
    }[kind]
    session = onnxruntime.InferenceSession(path)
    [name] = (input.name for input in session.get_inputs())
    found = [session.run(None, {name: read(file)})[0] for file in files]
    assert_same(np.concatenate(found), expected, tolerance(model))


@pytest.mark.parametrize("source", matrix.SOURCES)
def test_a_graph_in_dl4j(jvm, tmp_path, job, source, kind):
    model, path, files, expected = deployed(job, source, kind, ".fb", tmp_path)
    [input], [output] = model._feature_inputs(), model._prediction_outputs()
    is_last = source in matrix.CHANNELS_LAST
    found = from_fb(
        jvm, path, IN_THE_MANUAL[kind], files, f"raw_{input}", output, channels_last=is_last
    )
    assert_same(np.concatenate(found), expected, tolerance(model))


@pytest.mark.parametrize("source", ["dl4j", "keras"])  # the others are graphs, without layers
def test_a_network_in_dl4j(jvm, tmp_path, job, source, kind):
    options = {"sizes": (matrix.HEIGHT, matrix.WIDTH, 3), "channels_last": source == "keras"}
    within = 1e-5
    if (job, source, kind) == ("convert", "keras", "images"):  # RGB, and never rounded to bytes
        with pytest.warns(dl4py.PortabilityWarning, match="ColorConversionTransform"):
            _, path, files, expected = deployed(job, source, kind, ".zip", tmp_path)
        options["loader_extra"] = ", new ColorConversionTransform(opencv_imgproc.COLOR_BGR2RGB)"
        within = 3e-3
    else:
        _, path, files, expected = deployed(job, source, kind, ".zip", tmp_path)
    found = from_zip(jvm, path, IN_THE_MANUAL[kind], files, **options)
    assert_same(np.concatenate(found), expected, within)
