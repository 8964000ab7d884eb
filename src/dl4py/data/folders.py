"""Folders of images, with one subfolder for each class."""

import copy
import math
import os
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import combinations
from pathlib import Path
from typing import Self

import numpy as np
from PIL import Image

from dl4py.data.arrays import Array
from dl4py.data.columns import composed
from dl4py.data.decoding import check_readable
from dl4py.data.examples import Examples, Pick
from dl4py.data.images import ImagePreprocessor, Window
from dl4py.data.splits import split_rows
from dl4py.errors import ConfigurationError, DataError
from dl4py.files import as_path

_BATCHES_AHEAD = 2
_MOST_THREADS = 16
_MOST_NAMED = 10
_MOST_STRETCH = 4 / 3
# Pillow cannot read these, but they are images: name them rather than pass over them.
_UNREADABLE_SUFFIXES = {".heic", ".heif", ".jxl"}


def image_suffixes() -> set[str]:
    known = Image.registered_extensions()
    suffixes = {suffix for suffix, kind in known.items() if kind in Image.OPEN}
    return (suffixes | _UNREADABLE_SUFFIXES) - {".h5", ".hdf", ".mpg", ".mpeg", ".ps", ".eps"}


def find_images(folder: Path) -> list[Path]:
    """The images anywhere under `folder`, without hidden files and files of other kinds."""
    suffixes = image_suffixes()
    return sorted(path for path in _files_under(folder) if path.suffix.lower() in suffixes)


def _files_under(folder: Path) -> list[Path]:
    folders, files = _listing(folder)
    return files + [file for x in folders if not _leads_back(x) for file in _files_under(x)]


def _listing(folder: Path) -> tuple[list[Path], list[Path]]:
    """(subfolders, files), less hidden ones. `os.walk` would pass over what it cannot read."""
    folders, files = list[Path](), list[Path]()
    try:
        with os.scandir(folder) as entries:
            for entry in entries:
                if not _is_hidden(entry.name):
                    if entry.is_symlink():
                        entry.stat()  # a broken link may have led to a folder of images
                    (folders if entry.is_dir() else files).append(folder / entry.name)
    except OSError as error:
        raise DataError(
            f"cannot read {error.filename or folder}: {error.strerror}. Make it readable, or "
            "move it out of the data"
        ) from None
    return sorted(folders), files


def _leads_back(folder: Path) -> bool:
    """A link to a folder on its own path would list the same images again and again."""
    return folder.is_symlink() and any(map(folder.samefile, folder.absolute().parents))


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


class ImageFolder(Examples):
    """The images in the subfolders of `root`, which name their classes.

    Threads decode the next batches while the model works on this one. `fit` shuffles and augments
    the images; `evaluate` and `output` take them as they are, in the order of `paths`.
    """

    def __init__(
        self,
        root: str | os.PathLike[str],
        preprocessor: ImagePreprocessor,
        *,
        flip: bool = False,
        crop: float | None = None,
        class_names: Sequence[str] | None = None,
    ) -> None:
        """`flip` mirrors half of the images, left to right. `crop` cuts out a random part that
        has at least this share of the area. `class_names` numbers the classes as a model does.
        """
        if not isinstance(preprocessor, ImagePreprocessor):
            raise ConfigurationError(
                f"expected an ImagePreprocessor(height=..., width=...), found {preprocessor!r}"
            )
        if crop is not None and (isinstance(crop, bool) or not 0 < crop <= 1):
            raise ConfigurationError(f"crop must be a share of the area, as 0.5 is, found {crop}")
        self._preprocessor, self._flip, self._crop = preprocessor, flip, crop
        images = _images_by_class(as_path(root), fewest=2 if class_names is None else 1)
        self.class_names = [str(name) for name in (images if class_names is None else class_names)]
        numbering = {composed(x): at for at, x in reversed([*enumerate(self.class_names)])}
        if unknown := [name for name in images if name not in numbering]:
            raise DataError(
                f"the folder {Path(root, unknown[0])} is none of the {len(self.class_names)} "
                f"classes, which begin with {self.class_names[:10]}. Rename or remove it"
            )
        self.paths = [path for paths in images.values() for path in paths]
        _check_all(self.paths)
        numbers = [numbering[name] for name in images]
        self.labels: Array = np.repeat(numbers, [len(paths) for paths in images.values()])

    def __len__(self) -> int:
        return len(self.paths)

    def split(self, held_out: float, *, seed: int = 0) -> tuple[Self, Self]:
        """(training, held out), each class in proportion and with an image left to train on."""
        training, held = split_rows(self.labels, held_out, seed)
        return self._take(training), self._take(held)

    def _take(self, rows: Array) -> Self:
        part = copy.copy(self)
        part.paths, part.labels = [self.paths[row] for row in rows], self.labels[rows]
        return part

    def _outline(self) -> tuple[Array, Array]:
        blank = self._preprocessor._laid_out(self._preprocessor._empty(1))
        return np.broadcast_to(blank, (len(self), *blank.shape[1:])), self.labels

    def _read(self, picks: Iterable[Pick]) -> Iterator[tuple[Array, Array]]:
        pool = ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_THREADS), "dl4py-images")
        pending: deque[tuple[Array, Array, list[Future[None]]]] = deque()

        def finished() -> tuple[Array, Array]:
            pixels, labels, jobs = pending.popleft()
            for job in jobs:
                job.result()
            return self._preprocessor._laid_out(pixels), labels

        try:
            for rows, seeds in picks:
                pixels = self._preprocessor._empty(len(rows))
                draws = [None] * len(rows) if seeds is None else seeds
                work = zip(pixels, rows, draws, strict=True)
                jobs = [pool.submit(self._decode, *arguments) for arguments in work]
                pending.append((pixels, self.labels[rows], jobs))
                if len(pending) > _BATCHES_AHEAD:
                    yield finished()
            while pending:
                yield finished()
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def _decode(self, target: Array, row: int, seed: int | None) -> None:
        window, mirrored = None, False
        if seed is not None and (self._flip or self._crop):
            rng = np.random.default_rng(seed)
            mirrored = rng.random() < 0.5 and self._flip
            window = _random_window(self._crop, rng) if self._crop else None
        self._preprocessor._fill(target, self.paths[row], window, mirrored)


def _check_all(paths: Sequence[Path]) -> None:
    """So that no training ends at a broken file, and all of them can be mended at once."""
    faults = []
    for path in paths:
        try:
            check_readable(path)
        except DataError as error:
            faults.append(str(error))
    if faults[1:]:
        listed = "\n  ".join(faults[:_MOST_NAMED] + ["..."] * (len(faults) > _MOST_NAMED))
        raise DataError(f"{len(faults)} images cannot be read. Replace or remove them:\n  {listed}")
    if faults:
        raise DataError(faults[0])


def _random_window(least_area: float, rng: np.random.Generator) -> Window:
    area = rng.uniform(least_area, 1)
    stretch = min(_MOST_STRETCH, 1 / area) ** rng.uniform(-1, 1)
    width, height = min(math.sqrt(area * stretch), 1), min(math.sqrt(area / stretch), 1)
    return Window(width, height, rng.random(), rng.random())


def _images_by_class(root: Path, fewest: int) -> dict[str, list[Path]]:
    try:
        found = None if root.is_dir() else "a file" if root.exists() else "nothing"
    except OSError as error:
        raise DataError(f"cannot read {root}: {error.strerror}") from None
    if found:
        raise DataError(f"expected a folder of images at {root}, found {found}")
    folders, _ = _listing(root)
    if len(folders) < fewest:
        raise DataError(
            f"{root} must hold one subfolder of images for each of two or more classes, "
            f"found {[folder.name for folder in folders] or 'no subfolder'}"
        )
    images: dict[str, list[Path]] = {}
    for folder in sorted(folders, key=lambda path: composed(path.name)):
        images.setdefault(composed(folder.name), []).extend(find_images(folder))
    for name, paths in images.items():
        if not paths:
            raise DataError(
                f"the class folder {root / name} holds no images. Add some or remove it"
            )
    inner = [{path.parent.name for path in paths} for paths in images.values()]
    if any(len(a & b) > 1 for a, b in combinations([x for x in inner if len(x) > 1], 2)):
        raise DataError(
            f"the folders of {root} have the same subfolders, so they seem to be splits and "
            f"not classes. Pass one of {list(images)}, or flatten them"
        )
    return images
