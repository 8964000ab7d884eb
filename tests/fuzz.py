"""Fuzz one of dl4py's own parsers with atheris: python tests/fuzz.py PARSER [libFuzzer's options].

It stops at the first input that gives anything but a model or a Dl4pyError, and saves that input.
Pass the saved file as an option to run it again.
"""

import gc
import io
import struct
import sys
import tempfile
from pathlib import Path

import atheris
import numpy as np
from support import archives, damage

import dl4py
from dl4py import nd4j
from dl4py.formats.dl4j import normalizer
from dl4py.formats.flatbuffers import tables

FIXTURES = Path(__file__).parent / "formats" / "fixtures"
_PARSERS = ("dl4py.formats.dl4j", "dl4py.formats.fl", "dl4py.formats.frames", "dl4py.nd4j.binary")


def arrays(scratch):
    seeds = []
    for array in np.ones((2, 3), "float32"), np.array(True), np.arange(5), np.ones((2, 0, 3)):
        nd4j.write_binary(array, scratch)
        seeds.append(scratch.read_bytes())
    return seeds, lambda data: damage.load_or_refuse(scratch, data, nd4j.read_binary)


def normalizers(scratch):
    """Whatever is read must also be written again."""

    def run(data):
        try:
            read = normalizer.read_normalizer(io.BytesIO(data), ["a", "b"], ["y"])
            normalizer.write_normalizer(read, ["a", "b"], ["y"])
        except dl4py.Dl4pyError:
            pass

    return [normalizer.write_normalizer(x, ["a", "b"], ["y"]) for x in damage.normalizers()], run


def configuration(scratch):
    paths = [*sorted(FIXTURES.glob("*.zip")), *damage.every_layer(scratch.parent)]
    seeds, run = _by_value(paths, scratch)
    entries = archives.entries(FIXTURES / "center_loss.zip")

    def as_text(data):
        damage.load_or_refuse(scratch, damage.zipped(entries | {"configuration.json": data}))

    return [*seeds, entries["configuration.json"]], _by_length(run, as_text)


def flatbuffers(scratch):
    whole = [*sorted(FIXTURES.glob("*.fb")), *damage.graphs(scratch.parent)]
    seeds, run = _by_value([*whole, *damage.every_named_op(scratch.parent)], scratch)
    seeds += [path.read_bytes() for path in whole]
    return seeds, _by_length(run, lambda data: damage.load_or_refuse(scratch, data))


def _by_value(paths, scratch):
    """An input picks a file, and then values to change in it."""
    documents = [*map(damage.Document, paths)]

    def run(data):
        [(index, _), *choices] = struct.iter_unpack("<HH", data + bytes(4 - len(data) % 4))
        damage.load_or_refuse(scratch, documents[index % len(documents)].mutated(choices))

    return [struct.pack("<3H", index, 0, 0) for index in range(len(paths))], run


def _by_length(by_value, as_bytes):
    return lambda data: by_value(data) if len(data) <= 64 else as_bytes(data)


def _instrument():
    """Only the parsers, since tracing all of dl4py would make each run several times as slow."""
    for name, module in list(sys.modules.items()):
        members = vars(module).values() if name.startswith(_PARSERS) else ()
        members = [x for x in members if x is not tables._encoded]  # it only makes the inputs
        for member in [x for x in members if getattr(x, "__module__", None) == name]:
            for function in vars(member).values() if isinstance(member, type) else [member]:
                if hasattr(function, "__code__") and function.__module__ == name:
                    atheris.instrument_func(function)


def main(parser, *options):
    harness = {x.__name__: x for x in (arrays, normalizers, configuration, flatbuffers)}[parser]
    with tempfile.TemporaryDirectory() as folder:
        seeds, run = harness(Path(folder, "input"))
        (corpus := Path(folder, "corpus")).mkdir()
        for index, seed in enumerate(seeds):
            (corpus / str(index)).write_bytes(seed)
        _instrument()
        gc.freeze()  # or each full collection walks every seed's tree
        replays = any(not option.startswith("-") for option in options)
        atheris.Setup([parser, "-timeout=20", *options, *[str(corpus)] * (not replays)], run)
        atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
