"""Normalisers scale each feature, wherever the layout puts the features."""

import numpy as np
import pytest

import dl4py
from dl4py import DataSet, data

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


def test_bare_arrays_are_channels_first_and_doubt_is_told():
    turned = X.swapaxes(1, 2)
    assert_close(data.NormalizerStandardize().fit(turned)(turned).swapaxes(1, 2), standardized(X))
    normalizer = data.NormalizerStandardize().fit(X)
    with pytest.warns(UserWarning, match="with 7 features.*format='NWC'") as caught:
        normalizer(X)
    assert caught[0].filename == __file__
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
