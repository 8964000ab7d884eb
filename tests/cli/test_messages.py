"""Names stay text wherever they are printed, and a mistake is one line."""

import csv
import io
import shlex
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import dl4py
from dl4py import nn
from dl4py.cli import main
from dl4py.data import ImagePreprocessor
from dl4py.listeners import CSVListener, ExecDebuggingListener

NAME = "=[red]<b>$x$\x1b[2J\nnext"
SHOWN = r"=[red]<b>$x$\x1b[2J\nnext"


@pytest.fixture
def net(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    layers = [nn.DenseLayer(n_out=3, name=NAME), nn.OutputLayer(n_out=2)]
    net = nn.MultiLayerNetwork(layers, input_type=nn.InputType.convolutional(4, 5, 1), seed=1)
    net.class_names = [NAME, "plain"]
    net.preprocessor = ImagePreprocessor(height=4, width=5, color="L", scale=1 / 255)
    dl4py.save(net, "m.zip")
    for number in range(6):
        (folder := Path("photos", net.class_names[number % 2])).mkdir(parents=True, exist_ok=True)
        Image.new("L", (5, 4), 40 * number).save(folder / f"{NAME}{number}.png")
    np.save("wrong.npy", np.zeros((2, 7)))
    np.save("empty.npy", np.zeros((0, 1, 4, 5)))
    return net


@pytest.fixture
def run(net, monkeypatch, capsys):
    def run(command):
        arguments = [x.replace("NAME", NAME) for x in shlex.split(command)]
        monkeypatch.setattr("sys.argv", ["dl4py", *arguments])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code or 0, *capsys.readouterr()

    return run


@pytest.mark.parametrize(
    "command",
    [
        "summary m.zip",
        "predict m.zip photos",
        "evaluate m.zip photos",
        "finetune m.zip photos -o NAME.zip --epochs 1",
        "convert m.zip NAME.onnx",
    ],
)
def test_commands_print_names_as_text(command, run):
    status, out, err = run(command)
    assert (status, SHOWN in out) == (0, True), err
    assert "\x1b" not in out + err
    assert "\nnext" not in out + err


@pytest.mark.parametrize(
    ("command", "expected_status", "message"),
    [
        ("summary NAME", 1, r"\x1b[2J"),
        ("predict m.zip wrong.npy", 1, "wrong shape; expected"),
        ("predict m.zip absent.npz", 1, "absent.npz: No such file"),
        ("predict m.zip book.xlsx", 1, "Save its sheet as CSV"),
        ("predict m.zip t.csv --encoding klingon", 1, "no text encoding 'klingon'"),
        ("evaluate m.zip NAME", 1, "found nothing"),
        ("finetune m.zip photos -o t.zip --cut other", 1, r"\x1b[2J"),
        ("convert m.zip m.txt", 1, "ends in .zip, .fb or .onnx"),
        ("debug m.zip --against nothing", 1, "--against takes"),
        ("debug m.zip --against keras", 1, "no model for keras. Pass a folder"),
        ("debug m.zip --against onnxruntime", 1, "no model for onnxruntime"),
        ("evaluate m.zip t.csv --label 0 --report t.csv", 1, "would replace t.csv"),
        ("evaluate m.zip photos --report ./m.zip", 1, "would replace m.zip"),
        ("finetune m.zip photos -o t.zip --learning-rate inf", 1, "--learning-rate is a number"),
        ("convert m.zip m.fb --input empty.npy", 1, "empty.npy holds no examples"),
        ("convert m.zip m.fb --input wrong.npy", 1, "wrong.npy: input"),
        ("summary ~m.zip", 1, "~m.zip: cannot read it"),
        ("demo --out m.zip", 1, "m.zip: File exists"),
        ("finetune m.zip photos", 2, "'--out'"),
        ("predict m.zip photos --top 0", 2, "see dl4py predict --help"),
        ("train", 2, "No such command 'train'"),
    ],
)
def test_a_mistake_is_one_line(command, expected_status, message, run):
    Path("t.csv").write_text("1,2\n")
    Path("book.xlsx").touch()
    status, _, err = run(command)
    [line] = err.splitlines()
    assert (status, line[:7], message in line) == (expected_status, "error: ", True), line


def test_only_debug_shows_a_traceback_also_of_a_fault(run, monkeypatch):
    monkeypatch.setattr(nn.MultiLayerNetwork, "summary", lambda _: 1 / 0)
    status, _, err = run("summary m.zip")
    assert (status, err.count("\n"), "ZeroDivisionError" in err) == (1, 1, True)
    with pytest.raises(ZeroDivisionError):
        run("summary m.zip --debug")


def test_letters_that_the_output_lacks_are_spelt_out(net, run, monkeypatch):
    net.class_names = ["猫", "犬"]
    dl4py.save(net, "m.zip")
    monkeypatch.setattr("sys.stdout", pipe := io.TextIOWrapper(io.BytesIO(), "cp1252"))
    assert run("predict m.zip photos")[0] == 0
    pipe.flush()
    assert rb"\u732b" in pipe.buffer.getvalue()


def test_no_arguments_show_the_help(run):
    assert run("") == run("--help")
    assert "finetune" in run("")[1]


def test_listeners_write_names_as_text(net):
    x, printed = np.zeros((2, 1, 4, 5)), io.StringIO()
    net.output(x, listeners=[ExecDebuggingListener(printed)])
    assert SHOWN in printed.getvalue()
    assert "\x1b" not in printed.getvalue()
    net.fit(x, [0, 1], listeners=[CSVListener("log.csv", variables=True)], progress=False)
    rows = csv.DictReader(Path("log.csv").read_text("utf-8").splitlines())
    assert f"'{SHOWN}_W" in {row["variable"] for row in rows}
