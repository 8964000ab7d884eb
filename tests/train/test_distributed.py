"""Two processes under torchrun, on this machine's loopback."""

import json
import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support.distributed_cases import CASES, mlp, parameters, rows, run_case
from support.distributed_data import ACCEPTED, FAILING, REFUSED
from typer.testing import CliRunner

import dl4py
from dl4py.cli.app import app

pytestmark = pytest.mark.sweep

TESTS = Path(__file__).parents[1]


def torchrun(folder, *arguments):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    options = ["--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    environment = {
        "GLOO_SOCKET_IFNAME": socket.if_indextoname(1),
        "OMP_NUM_THREADS": "1",
        "PYTHONPATH": os.pathsep.join([str(TESTS), str(Path(dl4py.__file__).parents[1])]),
    }
    launcher = [sys.executable, "-m", "torch.distributed.run", *options, "--local-addr=127.0.0.1"]
    run = subprocess.run(
        [*launcher, "-m", "support.distributed_script", *arguments],
        cwd=folder,
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=600,
    )
    reports = sorted(folder.glob(f"{arguments[0]}?.json"))
    assert len(reports) == 2, run.stderr
    return run, [json.loads(report.read_text()) for report in reports]


def finetune(folder, out):
    files = [str(folder / name) for name in ("source.zip", "data.npz", out)]
    return ["finetune", *files[:2], "-o", files[2], "--batch-size", "5", "--held-out", "0"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("together")
    dl4py.save(mlp(), folder / "source.zip")
    np.savez(folder / "data.npz", x=rows().features, y=rows().labels)
    return folder


@pytest.fixture(scope="module")
def first_job(folder):
    return torchrun(folder, "first", *finetune(folder, "together.zip"))


@pytest.fixture
def seen(first_job):
    return lambda name: [report[name] for report in first_job[1]]


@pytest.mark.parametrize("case", CASES)
def test_two_processes_match_one(case, seen):
    first, other = seen(case)
    assert first == other
    np.testing.assert_allclose(first, run_case(case), rtol=1e-5, atol=1e-6)


def test_each_process_has_its_own_dropout(seen):
    first, other = seen("dropout_masks")
    assert 0.2 < np.mean(np.equal(first, other)) < 0.8


def test_running_statistics_are_shared(seen):
    first, other = seen("statistics")
    assert first == other
    np.testing.assert_allclose(first, 0.1 * rows(7).features.mean(0), atol=1e-6)


def test_buckets_are_sent_during_the_backward_pass_after_the_first_step(seen):
    assert seen("sums_during_backward") == [[False] * 3 + [True] * 3] * 2


def test_rank_0_gives_the_start_and_alone_prints_and_saves(seen, folder):
    first, other = seen("output_and_files")
    alone = mlp(seed=0)
    alone.fit(rows(), batch_size=6, progress=False)
    assert (
        first["parameters"] == other["parameters"] == parameters(dl4py.load(folder / "saved0.zip"))
    )
    np.testing.assert_allclose(first["parameters"], parameters(alone), atol=1e-6)
    assert ("iteration 4" in first["printed"], "epoch 1/1" in first["printed"]) == (True, True)
    assert other["printed"] == ""
    assert [(folder / name).exists() for name in ("log0.csv", "log1.csv", "saved1.zip")] == [
        1,
        0,
        0,
    ]


def test_processes_may_train_apart(seen):
    for rank, found in enumerate(seen("apart")):
        alone = mlp(seed=rank)
        alone.fit(rows(), batch_size=6, progress=False)
        np.testing.assert_allclose(found, parameters(alone), atol=1e-6)


def test_all_processes_stop_or_refuse_together(seen):
    first, other = seen("refusals")
    assert first == other
    assert (first["stopped"], first["ctrl-c"]) == (2, "KeyboardInterrupt after 2: ")
    assert "Rank 1: It first appeared as nan in input[1, 2]" in first["nan"]
    assert "names and shapes must be the same" in first["other model"]
    assert "neither a sum nor a mean" in first["joint loss"]
    assert "neither a sum nor a mean" in first["joint graph"]


@pytest.mark.parametrize("case", REFUSED)
def test_data_that_differs_is_refused_on_all_ranks_before_its_update(case, seen):
    first, other = (found[case] for found in seen("shares"))
    assert first == other
    assert re.match(f"DataError after {REFUSED[case][2]}.* Give every rank all of the data", first)


@pytest.mark.parametrize("case", FAILING)
def test_an_error_in_one_ranks_data_reaches_the_other(case, seen):
    first, other = (found[case] for found in seen("lone_errors"))
    _, kind, cause = FAILING[case]
    assert re.match(f"{kind} after 0: .*{cause}", other)
    assert re.match(f"D\\w+Error after 0: rank 1 of 2 stopped with {kind}: .*{cause}", first)


def test_a_listeners_refusal_on_rank_0_reaches_the_other(seen):
    first, other = (found["listener"] for found in seen("lone_errors"))
    assert re.match("ConfigurationError after 0: .* is ahead of the model", first)
    assert re.match("ConfigurationError after 0: rank 0 of 2 .* is ahead of the model", other)


@pytest.mark.parametrize("case", ACCEPTED)
def test_the_same_examples_train_as_in_one_process(case, seen):
    first, other = (found[case] for found in seen("same_data"))
    (alone := mlp()).fit(ACCEPTED[case](0), batch_size=6, progress=False)
    assert first == other
    np.testing.assert_allclose(first, parameters(alone), atol=1e-5)


def test_validation_counts_every_ranks_share(seen):
    history = mlp().fit(rows(), validation_data=rows(), batch_size=6, progress=False)
    expected = pytest.approx(history.validation_scores + history.validation_accuracies, rel=1e-5)
    assert [found["validation"] for found in seen("same_data")] == [expected] * 2


def test_finetune_matches_one_process(seen, folder):
    first, other = seen("finetune")
    assert ("Saved" in first, other) == (True, "")
    assert CliRunner().invoke(app, finetune(folder, "alone.zip")).exit_code == 0
    together, alone = (dl4py.load(folder / name).params() for name in ("together.zip", "alone.zip"))
    np.testing.assert_allclose(together, alone, atol=1e-5)


def test_a_killed_worker_fails_the_job_and_it_resumes_to_the_same_bits(first_job, seen, folder):
    assert first_job[0].returncode != 0
    assert "SIGKILL" in first_job[0].stderr
    again, reports = torchrun(folder, "again")
    assert again.returncode == 0, again.stderr
    assert reports == [{"start": 6, "parameters": seen("whole")[0]["parameters"]}] * 2


def test_a_group_that_the_script_destroyed_is_made_again(seen):
    assert seen("rejoined") == [4, 4]
