"""What each process runs under torchrun. It writes what it saw into the working folder."""

import contextlib
import io
import json
import os
import signal
import sys
import time
from pathlib import Path

import numpy as np
import torch

import dl4py
from dl4py import nn
from dl4py.listeners import CheckpointListener, CSVListener, OpListener, ScoreIterationListener
from dl4py.runtime.replica import REPLICA
from support import distributed_data, runs
from support.distributed_cases import CASES, graph, mlp, parameters, rows, run_case, weighted_rows

RANK = int(os.environ["RANK"])
QUIET = {"batch_size": 6, "progress": False}


def message(model, data, **options):
    try:
        model.fit(data, **QUIET | options)
    except (dl4py.Dl4pyError, OSError, KeyboardInterrupt) as error:
        return f"{type(error).__name__} after {model.iteration_count}: {error}"


def dropout_masks():
    class Watcher(OpListener):
        def after_op(self, execution):
            if execution.name == "drop":
                self.mask = (execution.outputs[0] > 0).tolist()

    drop = nn.DropoutLayer(dropout=nn.Dropout(keep=0.5), name="drop")
    net = nn.MultiLayerNetwork(
        [drop, nn.OutputLayer(n_out=2)], input_type=nn.InputType.feed_forward(40)
    )
    net.fit(np.ones((2, 40)), [0, 0], listeners=[watcher := Watcher()], **QUIET)
    return watcher.mask


def statistics():
    net = nn.MultiLayerNetwork([nn.BatchNormalization(n_in=4), nn.OutputLayer(n_out=3)])
    net.fit([rows(7)], progress=False)
    return net.param_table()["0_mean"].ravel().tolist()


def sums_during_backward():
    during, all_reduce = [], torch.distributed.all_reduce

    def watched(x, **options):
        if x.numel() > 1000:
            during.append(REPLICA.get() is not None)
        return all_reduce(x, **options)

    layers = [nn.DenseLayer(n_out=n, activation="tanh") for n in (1000, 1100, 1200)]
    net = nn.MultiLayerNetwork(
        [*layers, nn.OutputLayer(n_out=3)], input_type=nn.InputType.feed_forward(4)
    )
    torch.distributed.all_reduce = watched
    net.fit(rows(12), **QUIET)
    torch.distributed.all_reduce = all_reduce
    return during


def output_and_files():
    net, printed = mlp(seed=RANK), io.StringIO()
    listeners = [ScoreIterationListener(2), CSVListener(f"log{RANK}.csv")]
    with contextlib.redirect_stdout(printed), contextlib.redirect_stderr(printed):
        net.fit(rows(), batch_size=6, listeners=listeners)
    dl4py.save(net, f"saved{RANK}.zip")
    return {"printed": printed.getvalue(), "parameters": parameters(net)}


def apart():
    net = mlp(seed=RANK)
    net.fit(rows(), distributed=False, listeners=[CheckpointListener(f"apart{RANK}")], **QUIET)
    return parameters(dl4py.load(CheckpointListener(f"apart{RANK}").last_checkpoint))


def rejoined():
    """The early process finds the late one's old address in the store, unless the keys are new."""
    torch.distributed.destroy_process_group()
    time.sleep(0.3 * RANK)
    (net := mlp()).fit(rows(), **QUIET)
    return net.iteration_count


def refusals():
    def on_rank_1(action):
        return [runs.At(2, action)] * RANK

    spoilt, stopped = rows(), mlp()
    spoilt.features[4, 2] = np.nan
    stopped.fit(rows(), epochs=3, listeners=on_rank_1(lambda net: net.stop_training()), **QUIET)
    joint = nn.OutputLayer(n_in=4, n_out=2, loss=nn.LossFMeasure())
    worst = graph(lambda sd, z, y, mask: sd.sum(z * z) * sd.sum(y * y))
    return {
        "stopped": stopped.iteration_count,
        "ctrl-c": message(
            mlp(), rows(), listeners=on_rank_1(lambda _: signal.raise_signal(signal.SIGINT))
        ),
        "nan": message(mlp(), [spoilt[:6]]),
        "other model": message(mlp(width=7 + RANK), rows()),
        "joint loss": message(nn.MultiLayerNetwork([joint]), dl4py.DataSet(np.eye(4), [0, 1] * 2)),
        "joint graph": message(worst, weighted_rows()),
    }


def shares():
    return {
        name: message(mlp(), make(RANK), epochs=epochs)
        for name, (make, epochs, _) in distributed_data.REFUSED.items()
    }


def lone_errors():
    mlp().fit(rows(), listeners=[CheckpointListener("ahead")], **QUIET)
    found = {"listener": message(mlp(), rows(), listeners=[CheckpointListener("ahead")])}
    for name, (make, *_) in distributed_data.FAILING.items():
        found[name] = message(mlp(), make(RANK))
    return found


def same_data():
    found = {}
    for name, make in distributed_data.ACCEPTED.items():
        (net := mlp()).fit(make(RANK), **QUIET)
        found[name] = parameters(net)
    history = mlp().fit(rows(), validation_data=rows()[RANK::2], **QUIET)
    return found | {"validation": history.validation_scores + history.validation_accuracies}


def long_run(folder, *listeners):
    saver = CheckpointListener(folder, every_n_iterations=3)
    net = dl4py.load(saver.last_checkpoint) if saver.last_checkpoint else runs.cnn()
    start = net.iteration_count
    net.fit(runs.pictures(), until_epoch=3, listeners=[saver, *listeners], **QUIET)
    return {"start": start, "parameters": parameters(net)}


def finetune():
    from dl4py.cli.app import app

    with contextlib.redirect_stdout(printed := io.StringIO()):
        app(sys.argv[2:], standalone_mode=False)
    return printed.getvalue()


signal.signal(signal.SIGINT, signal.default_int_handler)
if sys.argv[1] == "first":
    found = {name: run_case(name) for name in CASES}
    for check in dropout_masks, statistics, sums_during_backward, output_and_files, apart, refusals:
        found[check.__name__] = check()
    found |= {"shares": shares(), "lone_errors": lone_errors(), "same_data": same_data()}
    found |= {"rejoined": rejoined(), "finetune": finetune(), "whole": long_run("whole")}
    Path(f"first{RANK}.json").write_text(json.dumps(found))
    long_run("killed", *[runs.At(7, lambda _: os.kill(os.getpid(), signal.SIGKILL))] * RANK)
else:
    Path(f"again{RANK}.json").write_text(json.dumps(long_run("killed")))
