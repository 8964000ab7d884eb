"""A save that is killed, or runs out of disk, leaves the earlier file whole."""

import errno
import json
import os
import shutil
import signal
import subprocess
import sys
from filecmp import cmp
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from support import full_disk, interrupted
from support.interrupted import NAMES, OTHERS, model, write

import dl4py
from dl4py import FormatError, nd4j
from dl4py.train import History

X = np.ones((1, 64), "float32")


def holds(path, seed):
    if path.suffix == ".bin":
        return np.array_equal(nd4j.read_binary(path), model(seed).params())
    return np.allclose(dl4py.load(path).output(X), model(seed).output(X), atol=1e-6)


@pytest.mark.sweep
def test_kills_and_full_disks(tmp_path):
    command = [sys.executable, interrupted.__file__, tmp_path]
    lines = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout.splitlines()
    outcomes = dict(map(json.loads, lines))
    for name in NAMES + OTHERS:
        assert outcomes[f"full/{name}"] == errno.EFBIG
        assert outcomes[f"killed/{name}"] == -signal.SIGKILL
    for name, folder in product(OTHERS, ["full", "killed"]):
        assert cmp(tmp_path / folder / name, tmp_path / folder / f"{name}.earlier", shallow=False)
    for name in NAMES:
        assert holds(tmp_path / "full" / name, 1)
        assert holds(tmp_path / "killed" / name, 1)
    assert not [*tmp_path.glob("full/.*")]
    assert len([*tmp_path.glob("killed/.*.partial")]) >= len(NAMES)
    # Killed before each rename in turn: the earlier model twice, and then the new one.
    for step, seed in enumerate([1, 1, 2, 2]):
        assert outcomes[f"rename{step}/apart.onnx"] == -signal.SIGKILL
        assert holds(tmp_path / f"rename{step}" / "apart.onnx", seed)


def on_a_small_disk(folder, *command):
    """Runs with a tmpfs on `folder`, which no other process sees and which ends with this one."""
    private = ["unshare", "--user", "--map-root-user", "--mount"]
    mount = ["sh", "-c", 'mount -t tmpfs -o size=1m tmpfs "$0" && exec "$@"', folder]
    tests = Path(__file__).parents[1]
    return subprocess.run([*private, *mount, *command], cwd=tests, capture_output=True, text=True)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.sweep
@pytest.mark.skipif(not shutil.which("unshare"), reason="needs Linux's unshare, to mount a tmpfs")
def test_a_file_system_that_is_really_full(tmp_path):
    (disk := tmp_path / "disk").mkdir()
    if (trial := on_a_small_disk(disk, "true")).returncode:
        pytest.skip(f"this system permits no private tmpfs: {trial.stderr.strip()}")
    run = on_a_small_disk(disk, sys.executable, "-m", full_disk.__name__, disk, tmp_path)
    assert run.returncode == 0, run.stderr
    outcomes = json.loads(run.stdout)
    for name, room in product([*NAMES, *OTHERS, *full_disk.CHECKPOINTS], full_disk.ROOMS):
        code, message = outcomes[f"{name}-{room}"]
        assert code == errno.ENOSPC
        assert f"cannot save {disk}" in message
        before, after = (tmp_path / f"{name}-{room}" / x for x in ("before", "after"))
        assert contents(before) == contents(after) != {}
        if name in NAMES:
            assert holds(after / name, 1)
        elif name in full_disk.CHECKPOINTS:
            assert dl4py.load(*after.iterdir()).iteration_count == 1


def test_replacing_a_model_with_external_data_leaves_two_files(tmp_path):
    for seed in 1, 2:
        write(model(seed), tmp_path / "apart.onnx")
    assert sorted(x.name for x in tmp_path.iterdir()) == ["apart.onnx", "apart.onnx.data"]
    assert holds(tmp_path / "apart.onnx", 2)


def test_a_link_and_its_targets_permissions_stay(tmp_path):
    (target := Path(tmp_path, "n" * 250)).touch(0o600)
    (link := tmp_path / "latest.zip").symlink_to(target)
    dl4py.save(model(1), link)
    assert link.is_symlink()
    assert target.stat().st_mode & 0o777 == 0o600
    assert holds(target, 1)


def test_a_pipe_is_not_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with pytest.raises(FormatError, match="a device or a pipe"):
        nd4j.write_binary([1], pipe)
    assert pipe.is_fifo()


def test_a_picture_is_named_and_typed_as_by_matplotlib(tmp_path):
    figure = History([2, 1]).plot()
    for name, format in ("a", None), ("b.PDF", None), ("c.txt", "svg"):
        figure.savefig(tmp_path / name, format=format)
    starts = {path.name: path.read_bytes()[1:4] for path in tmp_path.iterdir()}
    assert starts == {"a.png": b"PNG", "b.PDF": b"PDF", "c.txt": b"?xm"}


def test_a_tilde_is_the_home_folder_or_part_of_a_name(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    dl4py.save(model(1), "~/~$old.zip")
    assert holds(Path("~$old.zip"), 1)
    Path("t.csv").write_text("1.5,2\n")
    assert dl4py.data.read_csv("~/t.csv").features.tolist() == [[1.5, 2]]
