"""The commands and their flags. Each imports its work late, so that --help is instant."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import dl4py
from dl4py.cli.messages import reporting
from dl4py.display.text import printable

app = typer.Typer(
    help="Open a trained model, replace its head, fine-tune it and save it.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


class Pixels(StrEnum):
    raw = "raw"
    unit = "unit"
    signed = "signed"
    imagenet = "imagenet"
    caffe = "caffe"


ModelArgument = Annotated[
    str,
    Argument(
        metavar="MODEL",
        help="A .zip, .fb, .keras, .h5, .onnx or .pb file, zoo:NAME or hf:OWNER/REPO/FILE.",
    ),
]
Device = Annotated[str, Option(help="cpu, cuda or cuda:N.")]
Precision = Annotated[
    str, Option(help="float32, or tf32 or bfloat16 for hardware that has instructions for it.")
]
Debug = Annotated[bool, Option("--debug", help="Show the traceback of an error.")]
PixelsOption = Annotated[
    Pixels | None,
    Option(
        help="How the model wants pixels, if it does not say: raw 0…255, unit 0…1, signed −1…1, "
        "imagenet (standardised) or caffe (BGR, centred)."
    ),
]
SizeOption = Annotated[
    str | None, Option(metavar="HxW", help="The size of the model's images, if it does not say.")
]
SequenceOption = Annotated[
    str | None,
    Option(metavar="COLUMN", help="The CSV column that says which rows are one sequence."),
]
DecimalOption = Annotated[
    str | None, Option(help="A CSV file's decimal mark, '.' or ',', if its cells do not show it.")
]
HeaderOption = Annotated[
    bool | None, Option(help="Whether a CSV file names its columns, if its cells do not show it.")
]
DelimiterOption = Annotated[
    str | None, Option(help="What stands between a CSV file's cells, if its rows do not show it.")
]
EncodingOption = Annotated[str | None, Option(help="A CSV file's encoding, if it is not UTF-8.")]
IgnoreOption = Annotated[
    list[str] | None, Option(help="A CSV column to leave out. May be repeated.")
]


@app.command()
def demo(
    out: Annotated[Path, Option(help="Where to write the model and the chart.")] = Path(
        "dl4py-demo"
    ),
    device: Device = "cpu",
    debug: Debug = False,
) -> None:
    """Train on the digits 0-4, transfer to 5-9, save and load again. Downloads nothing."""
    with reporting(debug):
        from dl4py.cli.demo import run

        run(out, device)


@app.command()
def summary(model: ModelArgument, device: Device = "cpu", debug: Debug = False) -> None:
    """Show a model's layers, shapes and parameter counts."""
    with reporting(debug):
        from dl4py.sources import load

        print(load(model, device=device).summary())


@app.command()
def predict(
    model: ModelArgument,
    inputs: Annotated[
        list[Path], Argument(help="Images, folders of them, or CSV, .npy or .npz files.")
    ],
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
    top: Annotated[int, Option(min=1, help="How many classes to show.")] = 5,
    label: Annotated[
        list[str] | None, Option(help="A CSV column that is no feature. May be repeated.")
    ] = None,
    sequence: SequenceOption = None,
    pixels: PixelsOption = None,
    size: SizeOption = None,
    decimal: DecimalOption = None,
    header: HeaderOption = None,
    delimiter: DelimiterOption = None,
    encoding: EncodingOption = None,
    ignore: IgnoreOption = None,
    device: Device = "cpu",
    precision: Precision = "float32",
    debug: Debug = False,
) -> None:
    """Run a model on images, tables or arrays."""
    with reporting(debug):
        from dl4py.cli.predict import run
        from dl4py.pipeline.features import ReadOptions
        from dl4py.sources import load

        options = ReadOptions(
            label, pixels, decimal, header, delimiter, encoding, ignore, size, sequence
        )
        loaded = load(model, device=device, precision=precision)
        run(loaded, inputs, top=top, options=options, as_json=as_json)


@app.command()
def finetune(
    model: ModelArgument,
    data: Annotated[
        Path,
        Argument(help="A folder with a subfolder of images for each class, a CSV or a .npz."),
    ],
    out: Annotated[Path, Option("--out", "-o", help="The .zip, .fb or .onnx file to write.")],
    epochs: Annotated[int, Option(min=1)] = 5,
    batch_size: Annotated[int, Option(min=2)] = 16,
    learning_rate: Annotated[
        float | None, Option(min=0, help="Adam's highest rate. By default it is measured.")
    ] = None,
    cut: Annotated[str | None, Option(help="Put the new head on this layer or tensor.")] = None,
    freeze: Annotated[str | None, Option(help="Keep this layer and all before it fixed.")] = None,
    held_out: Annotated[float, Option(min=0, max=0.9, help="The share not trained on.")] = 0.2,
    label: Annotated[
        list[str] | None,
        Option(help="The CSV column or .npz array of labels. Repeat it for several columns."),
    ] = None,
    regression: Annotated[
        bool | None, Option(help="Whether the labels are quantities, or else classes.")
    ] = None,
    resume: Annotated[
        bool, Option("--resume", help="Go on from the checkpoint that an unfinished run left.")
    ] = False,
    sequence: SequenceOption = None,
    pixels: PixelsOption = None,
    size: SizeOption = None,
    decimal: DecimalOption = None,
    header: HeaderOption = None,
    delimiter: DelimiterOption = None,
    encoding: EncodingOption = None,
    ignore: IgnoreOption = None,
    seed: Annotated[int, Option(min=0)] = 0,
    device: Device = "cpu",
    precision: Precision = "float32",
    debug: Debug = False,
) -> None:
    """Give a model a new head for your labels, train it and save it."""
    with reporting(debug):
        dl4py.finetune(
            model, data, out=out, epochs=epochs, batch_size=batch_size, learning_rate=learning_rate,
            cut=cut, freeze=freeze, held_out=held_out, label=label, resume=resume, pixels=pixels,
            decimal=decimal, header=header, delimiter=delimiter, encoding=encoding, ignore=ignore,
            regression=regression, sequence=sequence, size=size, seed=seed, device=device,
            precision=precision,
        )  # fmt: skip


@app.command()
def evaluate(
    model: ModelArgument,
    data: Annotated[
        Path, Argument(help="A folder of images with a subfolder for each class, a CSV or .npz.")
    ],
    label: Annotated[
        list[str] | None, Option(help="The CSV column or .npz array of labels. May be repeated.")
    ] = None,
    regression: Annotated[bool, Option("--regression", help="The labels are quantities.")] = False,
    report: Annotated[Path | None, Option(help="Write a self-contained HTML page here.")] = None,
    output: Annotated[str | None, Option(help="Of several outputs, the one to evaluate.")] = None,
    sequence: SequenceOption = None,
    pixels: PixelsOption = None,
    size: SizeOption = None,
    decimal: DecimalOption = None,
    header: HeaderOption = None,
    delimiter: DelimiterOption = None,
    encoding: EncodingOption = None,
    ignore: IgnoreOption = None,
    device: Device = "cpu",
    precision: Precision = "float32",
    debug: Debug = False,
) -> None:
    """Measure how well a model predicts labelled data."""
    with reporting(debug):
        found = dl4py.evaluate(
            model, data, label=label, regression=regression, report=report, output=output,
            sequence=sequence, pixels=pixels, size=size, decimal=decimal, header=header,
            delimiter=delimiter, encoding=encoding, ignore=ignore, device=device,
            precision=precision,
        )  # fmt: skip
        if isinstance(found, dict):
            print("\n\n".join(f"{printable(name)}\n{one.stats()}" for name, one in found.items()))
        else:
            print(found.stats())
        if report:
            print(f"Wrote {printable(report)}")


@app.command()
def convert(
    model: ModelArgument,
    out: Annotated[Path, Argument(help="The .onnx, .zip or .fb file to write.")],
    feeds: Annotated[
        Path | None, Option("--input", help="A .npy, .npz or image file to check it on.")
    ] = None,
    eps: Annotated[float, Option(min=0, help="As a share of an output's largest value.")] = 1e-3,
    strict: Annotated[
        bool, Option("--strict", help="Refuse a file that would run or train otherwise.")
    ] = False,
    preprocessing: Annotated[
        bool | None,
        Option(
            "--preprocessing/--no-preprocessing",
            help="Let the graph take raw input, as it does if the model has a preprocessor.",
        ),
    ] = None,
    pixels: PixelsOption = None,
    size: SizeOption = None,
    device: Device = "cpu",
    debug: Debug = False,
) -> None:
    """Save a model in another format, and check that it still gives the same results."""
    with reporting(debug):
        check = dl4py.convert(
            model,
            out,
            input=feeds,
            eps=eps,
            strict=strict,
            preprocessing=preprocessing,
            pixels=pixels,
            size=size,
            device=device,
        )
        print(printable(f"Wrote {out}. {check}"))


@app.command()
def profile(
    model: ModelArgument,
    feeds: Annotated[
        Path | None, Option("--input", help="A .npy or .npz file. By default, seeded numbers.")
    ] = None,
    train: Annotated[bool, Option("--train", help="Time the backward pass too.")] = False,
    program: Annotated[bool, Option("--program", help="List every kernel, in order.")] = False,
    precision: Precision = "float32",
    debug: Debug = False,
) -> None:
    """Show the compiled program's time by kernel and by layer, and what falls back to PyTorch."""
    with reporting(debug):
        from dl4py.cli.profile import run
        from dl4py.sources import load

        run(load(model, precision=precision), feeds, train=train, lists_steps=program)


@app.command(name="debug")
def debug_import(
    model: ModelArgument,
    against: Annotated[
        str, Option(help="onnxruntime, tensorflow, keras, or a folder of recorded arrays.")
    ],
    feeds: Annotated[
        Path | None, Option("--input", help="A .npy or .npz file. By default, seeded numbers.")
    ] = None,
    record: Annotated[Path | None, Option(help="Keep the recorded arrays in this folder.")] = None,
    eps: Annotated[float, Option(min=0, help="As a share of a tensor's largest value.")] = 1e-4,
    isolate: Annotated[
        bool,
        Option("--isolate", help="Give each op the recorded inputs, and list all that differ."),
    ] = False,
    device: Device = "cpu",
    debug: Debug = False,
) -> None:
    """Find the first op whose result is not that of the model's own framework."""
    with reporting(debug):
        from dl4py.cli.debug import Options, run

        run(model, against, Options(feeds, record, eps, isolate), device)
