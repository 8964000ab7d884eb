"""Normalisers scale each feature, wherever the layout puts the features."""

import pickle

import numpy as np
import pytest
from sklearn.model_selection import train_test_split
from torch.utils.data import Subset

import dl4py
from dl4py import DataSet, data, nn

RNG = np.random.default_rng(0)
SHAPES = {"NWC": (6, 7, 3), "NHWC": (6, 7, 5, 3), "NDHWC": (6, 4, 7, 5, 3)}
X = RNG.normal([0, 50, -9], [1, 20, 3], SHAPES["NWC"])
Y = RNG.normal([100, 2], [9, 1], (6, 7, 2))
MASK = np.tri(6, 7, 2)

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def standardized(x, mask=None):
    rows = x.reshape(-1, x.shape[-1]) if mask is None else x[mask != 0]
    return (x - rows.mean(0)) / rows.std(0) * (1 if mask is None else mask[..., None])


def stretched(x, mask=None):
    rows = x.reshape(-1, x.shape[-1]) if mask is None else x[mask != 0]
    return (x - rows.min(0)) / np.ptp(rows, 0) * (1 if mask is None else mask[..., None])


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, atol=1e-12)


KINDS = pytest.mark.parametrize(
    ("kind", "scaled"),
    [(data.NormalizerStandardize, standardized), (data.NormalizerMinMaxScaler, stretched)],
)


@KINDS
@pytest.mark.parametrize("format", SHAPES)
def test_a_format_names_the_axis(kind, scaled, format):
    x = RNG.normal([0, 50, -9], [1, 20, 3], SHAPES[format])
    assert_close(kind(format=format).fit(x)(x), scaled(x))
    first, turned = f"NC{format[1:-1]}", np.moveaxis(x, -1, 1)
    assert_close(kind(format=first).fit(turned)(turned), np.moveaxis(scaled(x), -1, 1))


@KINDS
def test_a_mask_shows_the_axis_of_features_and_labels(kind, scaled):
    raw = DataSet(X, Y, MASK, MASK)
    normalizer = kind(fit_label=True).fit(raw)
    found = normalizer(raw)
    assert_close(found.features, scaled(X, MASK))
    assert_close(found.labels, scaled(Y, MASK))
    assert_close(normalizer.revert(found).features, X * MASK[..., None])
    assert_close(normalizer.revert_labels(found.labels[:, :2]), Y[:, :2])
    assert_close(kind(fit_label=True).fit(DataSet(X, Y, MASK)).transform_labels(Y), scaled(Y))
    assert_close(kind().fit(X)(X, MASK), scaled(X) * MASK[..., None])
    assert_close(kind().fit(X.reshape(-1, 3))(X, MASK), scaled(X) * MASK[..., None])


def test_batches_of_different_lengths_show_it():
    normalizer = data.NormalizerStandardize().fit([(X[:, :3], Y), (X[:, 3:], Y)])
    assert_close(normalizer(X), standardized(X))


@pytest.mark.parametrize("header", ["id,a,b,c\n", ""])
def test_a_table_shows_it_even_with_as_many_steps_as_features(header, tmp_path):
    x = X[:, :3]
    rows = [",".join(map(str, [n, *step])) for n, steps in enumerate(x) for step in steps]
    (tmp_path / "t.csv").write_text(header + "\n".join(rows))
    table = data.read_csv_sequences(tmp_path / "t.csv", sequence=0, format="NWC")
    assert_close(data.NormalizerStandardize().fit(table)(table).features, standardized(x))
    assert_close(data.NormalizerStandardize().fit(x)(table).features, standardized(x))


@pytest.mark.parametrize(
    ("normalizer", "scaled"),
    [
        (data.MultiNormalizerStandardize(), standardized),
        (data.MultiNormalizerMinMaxScaler(), stretched),
        (data.MultiNormalizerHybrid(all_inputs=data.NormalizerMinMaxScaler()), stretched),
    ],
)
def test_each_of_several_arrays_has_its_own_layout(normalizer, scaled):
    raw = DataSet({"last": X, "first": X.swapaxes(1, 2)}, Y, {"last": MASK, "first": MASK})
    found = normalizer.fit(raw)(raw).features
    assert_close(found["last"], scaled(X, MASK))
    assert_close(found["first"].swapaxes(1, 2), scaled(X, MASK))


def test_several_arrays_may_share_a_format():
    normalizer = data.MultiNormalizerStandardize(format="NWC").fit({"a": X, "b": Y})
    assert_close(normalizer({"b": Y})["b"], standardized(Y))


def test_vgg16_finds_its_three_channels():
    x, vgg = RNG.uniform(0, 255, (2, 4, 5, 3)), data.VGG16ImagePreProcessor()
    expected = x - [103.939, 116.779, 123.68]
    assert_close(vgg(x), expected)
    assert_close(vgg(np.moveaxis(x, -1, 1)), np.moveaxis(expected, -1, 1))


def test_bare_arrays_are_channels_first_without_a_warning():
    turned = X.swapaxes(1, 2)
    assert_close(data.NormalizerStandardize().fit(turned)(turned).swapaxes(1, 2), standardized(X))
    normalizer = data.NormalizerStandardize().fit(X)
    assert_close(normalizer(X).swapaxes(1, 2), standardized(turned))
    with pytest.raises(dl4py.ConfigurationError, match="already scaled arrays along another"):
        normalizer(X, MASK)


def test_a_contradiction_is_refused():
    masked = DataSet(X, Y, MASK)
    with pytest.raises(dl4py.DataError, match="takes channels-first data, found channels-last"):
        data.NormalizerStandardize(format="NCW").fit(masked)
    with pytest.raises(dl4py.DataError, match="takes channels-last data, found channels-first"):
        data.NormalizerStandardize().fit(masked)(X.swapaxes(1, 2), MASK)
    with pytest.raises(dl4py.ConfigurationError, match="format must be one of"):
        data.MultiNormalizerMinMaxScaler(format="last")


def recurrent(size, format="NWC"):
    layers = [nn.RnnOutputLayer(n_out=2, loss="mse", activation="identity")]
    return nn.MultiLayerNetwork(layers, input_type=nn.InputType.recurrent(size, format=format))


ASSUMED = r"takes channels-last data.*scaled along axis 1.*format='NH?WC'"


@pytest.mark.parametrize("shape", [(50, 5, 12), (20, 3, 3), (20, 50, 3)])
@pytest.mark.parametrize("call", ["fit", "output", "evaluate", "score"])
def test_a_channels_last_network_refuses_an_assumed_layout(shape, call):
    x, y, net = RNG.normal(size=shape), np.zeros((*shape[:2], 2)), recurrent(shape[2])
    z = data.NormalizerStandardize().fit(x)(x)
    with pytest.raises(dl4py.DataError, match=ASSUMED):
        getattr(net, call)(DataSet(z, y))
    with pytest.raises(dl4py.DataError, match=ASSUMED):
        getattr(net, call)(*[z, y][: 1 if call == "output" else 2])


@pytest.mark.parametrize(
    "derived",
    [
        lambda z: z[1:4],
        lambda z: z[[4, 0]],
        lambda z: train_test_split(z)[0],
        lambda z: np.concatenate([X, z]).astype("float32") * 2,
        lambda z: pickle.loads(pickle.dumps(z)),
        lambda z: data.Table(z, Y).split(0.5)[1],
        lambda z: iter([(z, Y)]),
        lambda z: Subset(list(zip(z, Y, strict=True)), [0, 1]),
    ],
)
def test_the_assumption_stays_with_the_data(derived):
    with pytest.raises(dl4py.DataError, match=ASSUMED):
        recurrent(3).output(derived(data.NormalizerMinMaxScaler().fit(X)(X)))


def test_a_square_mask_settles_nothing_and_labels_count_too():
    raw = DataSet(X[:, :3], Y[:, :3], MASK[:, :3])
    with pytest.raises(dl4py.DataError, match=f"input.*{ASSUMED}"):
        recurrent(3).fit(data.NormalizerStandardize().fit(raw)(raw))
    with pytest.raises(dl4py.DataError, match=f"output.*{ASSUMED}"):
        recurrent(3).fit(X, data.NormalizerStandardize().fit(Y)(Y))


def test_a_graph_refuses_it_where_a_convolution_shows_the_layout():
    x, y = RNG.normal(size=(4, 3, 3, 3)), np.arange(4) % 2
    z = data.NormalizerStandardize().fit(x)(x)
    layers = [nn.ConvolutionLayer(n_out=2, kernel_size=(2, 2)), nn.OutputLayer(n_out=2)]
    first, last = (
        nn.MultiLayerNetwork(layers, input_type=nn.InputType.convolutional(3, 3, 3, format=format))
        for format in ("NCHW", "NHWC")
    )
    np.testing.assert_allclose(first.to_samediff().output(z), first.output(np.asarray(z)), 1e-5)
    with pytest.raises(dl4py.DataError, match=ASSUMED):
        last.to_samediff().output(z)
    with pytest.raises(dl4py.DataError, match=ASSUMED):
        last.to_samediff().fit(z, y)


def test_channels_first_data_serves_as_a_plain_array_does():
    turned = X.swapaxes(1, 2)
    z = data.NormalizerStandardize().fit(turned)(turned)
    first, last, plain = recurrent(3, "NCW"), recurrent(3), np.asarray(z)
    np.testing.assert_equal(first.output(z), first.output(plain))
    for moved in (z.transpose(0, 2, 1), np.moveaxis(z, 1, -1), z.swapaxes(1, 2), z.mT):
        np.testing.assert_equal(last.output(moved), last.output(plain.swapaxes(1, 2)))
    assert (type(z.mean()), type(z.max()), type(z.std(0))) == (np.float64, np.float64, np.ndarray)
    assert repr(z) == repr(plain)


def test_a_result_outlasts_the_buffers_of_its_batch():
    x, y, mask = X.copy(), Y.copy(), MASK.copy()
    normalizer = data.MultiNormalizerHybrid(inputs={"a": data.NormalizerStandardize()})
    raw = DataSet({"a": x, "b": x}, y, {"a": mask}, mask)
    found = normalizer.fit(raw)(raw)
    x[:] = y[:] = mask[:] = 0
    kept = found.features["b"], found.labels, found.features_mask["a"], found.labels_mask
    np.testing.assert_equal(kept, (X, Y, MASK, MASK))
