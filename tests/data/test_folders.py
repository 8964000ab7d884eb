import os
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from sklearn.datasets import load_sample_image
from support.digits import write_digit_folder

from dl4py import ConfigurationError, DataError, nn
from dl4py.data import ImageFolder, ImagePreprocessor
from dl4py.data.dataset import Batches

SMALL = ImagePreprocessor(height=6, width=9, scale=1 / 255, mean=(0.1, 0.2, 0.3), std=0.5)


@pytest.fixture
def root(tmp_path):
    write_digit_folder(tmp_path, {"a": 0, "b": 1, "c": 2}, slice(7), side=12)
    return tmp_path


def network(classes=3):
    layers = [nn.OutputLayer(n_out=classes)]
    return nn.MultiLayerNetwork(layers, input_type=nn.InputType.convolutional(6, 9, 3), seed=1)


def epoch(folder, seed=0, size=4, **options):
    shares = Batches(folder, None, size).epoch(np.random.default_rng(seed), **options)
    return [share.data.features for share in shares if share.data]


def test_a_folder_trains_as_its_arrays_do_and_is_augmented_only_there(root):
    folder, augmented = ImageFolder(root, SMALL), ImageFolder(root, SMALL, flip=True, crop=0.5)
    x, options = SMALL(folder.paths), {"epochs": 2, "batch_size": 4, "progress": False}
    expected = network().fit(x, folder.labels, **options).scores
    assert network().fit(folder, **options).scores == pytest.approx(expected)
    assert network().fit(augmented, **options).scores != pytest.approx(expected)
    np.testing.assert_allclose(network().output(augmented), network().output(x), atol=1e-6)
    assert network().evaluate(augmented).accuracy == network().evaluate(x, folder.labels).accuracy


def test_augmentation_depends_on_the_seed_alone(root):
    folder = ImageFolder(root, SMALL, flip=True, crop=0.3)
    whole = epoch(folder)
    np.testing.assert_equal(epoch(folder, skip=2, shard=(1, 2)), [x[2:] for x in whole[2:-1]])
    assert not np.array_equal(epoch(folder, seed=1)[0], whole[0])


def test_flips_mirror_some_pictures_left_to_right(root):
    [plain], [flipped] = (epoch(ImageFolder(root, SMALL, flip=f), size=21) for f in (False, True))
    kept, mirrored = ((flipped == x).all((1, 2, 3)) for x in (plain, plain[..., ::-1]))
    assert (kept | mirrored).all()
    assert 5 <= kept.sum() <= 16


def test_crops_cover_the_share_that_was_asked_for(tmp_path):
    across, down = np.meshgrid(np.linspace(0, 255, 300), np.linspace(0, 255, 200))
    (tmp_path / "a").mkdir()
    Image.fromarray(np.dstack([across, down, down]).astype("uint8")).save(tmp_path / "a/0.bmp")
    folder = ImageFolder(
        tmp_path, ImagePreprocessor(height=50, width=60), crop=0.4, class_names="a"
    )
    crops = np.concatenate([epoch(folder, seed)[0] for seed in range(40)])
    areas = (
        np.ptp(crops[:, 0], (1, 2)) / 255 * 60 / 59 * np.ptp(crops[:, 1], (1, 2)) / 255 * 50 / 49
    )
    assert 0.39 < areas.min() < 0.5
    assert 0.9 < areas.max() < 1.01
    assert crops[:, 0].min((1, 2)).max() > 50


def test_a_large_jpeg_that_is_decoded_small_gives_nearly_the_same_crop(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    for kind in "jpg", "bmp":
        (tmp_path / kind / "a").mkdir(parents=True)
    Image.fromarray(load_sample_image("china.jpg")).save(tmp_path / "jpg/a/0.jpg", exif=exif)
    with Image.open(tmp_path / "jpg/a/0.jpg") as photo:
        photo.rotate(-90, expand=True).save(tmp_path / "bmp/a/0.bmp")
    preprocessor = ImagePreprocessor(height=30, width=24, crop_fraction=0.875)
    small, full = (
        epoch(ImageFolder(tmp_path / kind, preprocessor, crop=0.7, class_names="a"))[0]
        for kind in ("jpg", "bmp")
    )
    assert 0 < np.abs(small - full).mean() < 1


def test_a_broken_picture_is_named_and_skipped_batches_are_not_decoded(root):
    folder = ImageFolder(root, SMALL)
    folder.paths[2].write_bytes(b"")
    with pytest.raises(DataError, match=r"a.2\.png is not an image"):
        network().fit(folder, progress=False)
    assert len(list(Batches(folder, None, 4).epoch(skip=1))) == 5


def test_what_does_not_fit_is_refused_before_training(root):
    net = network(classes=2)
    with pytest.raises(DataError, match="from 0 to 1, found 2"):
        net.fit(ImageFolder(root, SMALL), batch_size=1, progress=False)
    assert net.iteration_count == 0
    assert ImageFolder(root, SMALL, class_names="cxab").labels[::7].tolist() == [2, 3, 0]
    with pytest.raises(DataError, match="c is none of the 2 classes"):
        ImageFolder(root, SMALL, class_names="ab")
    with pytest.raises(ConfigurationError, match="ImagePreprocessor"):
        ImageFolder(root, net.preprocessor)


def test_an_accent_from_macos_names_the_same_class(root):
    (root / "a").rename(root / "ce\u0301")
    (root / "c").rename(root / "cf")
    assert ImageFolder(root, SMALL).class_names == ["b", "cf", "cé"]
    for spelling in "cé", "ce\u0301":
        folder = ImageFolder(root, SMALL, class_names=[spelling, "b", "cf"])
        assert folder.labels[::7].tolist() == [1, 2, 0]
        (net := network()).class_names = ["b", "cf", spelling]
        assert "of 21" in net.evaluate(ImageFolder(root, SMALL)).stats()


def test_a_link_that_leads_back_repeats_no_picture(root):
    for name, target in ("self", "."), ("up", ".."), ("other", "../b"):
        (root / "a" / name).symlink_to(target)
    assert np.bincount(ImageFolder(root, SMALL).labels).tolist() == [14, 7, 7]


@contextmanager
def forbidden(path, mode):
    """Permissions do not bind root, so it stands in as nobody."""
    user, before = os.geteuid(), path.stat().st_mode
    path.chmod(mode)
    os.seteuid(user or 65534)
    try:
        yield
    finally:
        os.seteuid(user)
        path.chmod(before)


def read_all(folder):
    list(Batches(ImageFolder(folder, SMALL), None, 4))


def predict_all(folder):
    network().predict(folder, pixels="raw")


@pytest.mark.parametrize("read", [read_all, predict_all])
@pytest.mark.parametrize(
    ("name", "mode"),
    [("data", 0), ("data/a", 0), ("data/a/more", 0), ("data/a/more", 0o444), ("data/b/1.png", 0)],
)
def test_what_cannot_be_read_is_named(name, mode, read, tmp_path, monkeypatch):
    write_digit_folder(tmp_path / "data", {"a": 0, "b": 1, "a/more": 0}, slice(3), side=12)
    tmp_path.chmod(0o755)
    monkeypatch.chdir(tmp_path)  # the folders above it are private
    read(Path("data"))
    with forbidden(Path(name), mode), pytest.raises(DataError, match=f"{name}.*Permission denied"):
        read(Path("data"))


@pytest.mark.parametrize("read", [read_all, predict_all])
@pytest.mark.parametrize("name", ["d", "a/more", "a/9.png"])
def test_a_broken_link_is_named(name, read, root):
    (root / name).symlink_to(root / "unmounted")
    with pytest.raises(DataError, match=f"{name}: No such file"):
        read(root)


@pytest.mark.parametrize("suffix", ["jpg", "png", "bmp", "gif", "webp", "tif"])
def test_a_file_that_is_cut_short_is_named_at_once(suffix, root):
    Image.fromarray(load_sample_image("china.jpg")[:90, :80]).save(path := root / f"b/x.{suffix}")
    path.write_bytes((whole := path.read_bytes()) + b"what some cameras append")
    assert len(ImageFolder(root, SMALL)) == 22
    path.write_bytes(whole[: len(whole) * 3 // 4])
    with pytest.raises(DataError, match=rf"cannot read the image .*x\.{suffix}: \w"):
        ImageFolder(root, SMALL)


def test_all_broken_files_are_named_together(root):
    (root / "a/empty.jpg").touch()
    damaged = bytearray((root / "c/1.png").read_bytes())
    damaged[50:60] = bytes(10)
    (root / "c/1.png").write_bytes(damaged)
    with pytest.raises(DataError, match=r"2 images .*\n.*empty\.jpg is not an image.*\n.*1\.png"):
        ImageFolder(root, SMALL)
