"""Runs the Java of docs/files.md, from a raw file and a saved model to the answer."""

import zipfile

from support.scripts import ROOT, blocks

IMAGE, TABLE, SEQUENCE, RUN_ZIP, RUN_FB = blocks(ROOT / "docs" / "files.md", "java")
_READERS = {"photo.jpg": IMAGE, "rows.csv": TABLE, "steps.csv": SEQUENCE}


def from_zip(jvm, model, kind, files, *, sizes=(0, 0, 0), channels_last=False, loader_extra=""):
    """An answer for each file. `kind` is the name that such a file has in the manual."""
    run = RUN_ZIP.replace("model.zip", str(model))
    with zipfile.ZipFile(model) as archive:
        if b'"vertices"' not in archive.read("configuration.json"):
            run = run.replace("ComputationGraph", "MultiLayerNetwork").replace("Single", "")
    setup = "long height = {}, width = {}, channels = {};".format(*sizes)
    setup += f"boolean channelsLast = {str(channels_last).lower()};"
    read = _READERS[kind].replace("channels)", f"channels{loader_extra})")
    return _for_each(jvm, files, kind, setup + read + run)


def from_fb(jvm, model, kind, files, input, output, *, channels_last=False):
    load, run = RUN_FB.replace('"raw_input"', f'"{input}"').splitlines()
    code = load.replace("model.fb", str(model))
    if kind == "photo.jpg":
        code += f"""long[] shape = graph.getVariable("{input}").getShape();
            long height = shape[2], width = shape[3], channels = shape[1];"""
    code += _READERS[kind]
    if kind == "steps.csv" and channels_last:
        code += "x = x.permute(0, 2, 1);"
    return _for_each(jvm, files, kind, code + run.replace('"output"', f'"{output}"'))


def _for_each(jvm, files, kind, code):
    paths = ", ".join(f'"{file}"' for file in files)
    return jvm.evaluate(
        f"""var answers = new ArrayList<INDArray>();
        for (String path : new String[] {{{paths}}}) {{
            {code.replace(f'"{kind}"', "path")}
            answers.add(y);
        }}
        return answers;"""
    )
