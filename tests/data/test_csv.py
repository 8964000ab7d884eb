import os

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_iris

from dl4py import ConfigurationError, DataError, nn
from dl4py.data import NormalizerStandardize, read_csv, read_csv_sequences

CLEAN = "length,leaf width,kind\n1.5,1200,oak\n-0.25,3,ash\n4,5.125,oak\n"
FEATURES = [[1.5, 1200], [-0.25, 3], [4, 5.125]]
GERMAN = CLEAN.replace(",", ";").replace(".", ",")
HEADLESS = CLEAN.partition("\n")[2]
SAVED = {
    "clean": CLEAN,
    "semicolons": GERMAN,
    "semicolons, points": CLEAN.replace(",", ";"),
    "tabs, commas": GERMAN.replace(";", "\t"),
    "quoted commas": '"' + GERMAN.replace(";", '","').replace("\n", '"\n"')[:-1],
    "thousands": CLEAN.replace("1200", '"1,200"'),
    "German thousands": GERMAN.replace("1200", "1.200"),
    "spaced thousands": GERMAN.replace("1200", "1\u202f200").replace("-", "−"),
    "BOM and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "empty rows": "\n" + CLEAN.replace("\n", "\n,,\n\n"),
    "title": "Trees, 2024\n\n" + CLEAN,
    "padded title": "Trees, measured in May, 2024;;\nYear;2024;\n;;\n" + GERMAN,
    "wide title": "Trees, measured, in May\n\n" + CLEAN,
    "title and CR": ("Trees\n\n" + CLEAN).replace("\n", "\r"),
    "title of two lines": '"Trees\nin May"\n\n' + CLEAN,
    "header of two lines": CLEAN.replace("leaf width", ' "leaf\nwidth"'),
    "header with a comma": CLEAN.replace("leaf width", ' "width,"').replace("ash", '"ash"'),
    "title of two lines in a margin": ',"Trees\nin May"\n' + CLEAN,
    "inches": 'Trunks of 5" width\n' + CLEAN,
    "doubled line ends": CLEAN.replace("\n", "\r\r\n"),
    "ragged margin": CLEAN.replace("ash", "ash,,,,"),
    "Excel's hint": "sep=;\n" + GERMAN,
    "capitals": CLEAN.replace("kind", "Kind").replace("length", "LENGTH"),
    "spaces": CLEAN.replace(",", " , "),
    "margins": "".join(f",{line},,\n" for line in CLEAN.splitlines()),
    "index": "".join(f"{n},{x}\n" for n, x in zip(["", 7, 8, 9], CLEAN.splitlines(), strict=True)),
    "total": CLEAN + "Total,1208.125,\n",
    "joined files": CLEAN.replace("ash\n", "ash\nlength,leaf width,kind\n"),
}


@pytest.fixture
def saved(tmp_path):
    def save(text, name="t.csv"):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / name

    return save


@pytest.mark.parametrize("label", ["kind", -1])
@pytest.mark.parametrize("form", SAVED)
def test_however_a_table_is_saved_it_reads_the_same(form, label, saved):
    table = read_csv(saved(SAVED[form]), label)
    assert (table.features.tolist(), table.labels.tolist()) == (FEATURES, [1, 0, 1])
    assert table.class_names == ["ash", "oak"]


@pytest.mark.parametrize("text", [HEADLESS, GERMAN.partition("\n")[2], "Trees\n" + HEADLESS])
def test_without_a_header_no_row_is_lost(text, saved):
    assert read_csv(saved(text), 2).features.tolist() == FEATURES


@pytest.mark.parametrize(
    ("text", "label", "message"),
    [
        (
            CLEAN.replace(",3,", ",,"),
            "kind",
            r"row 3, column 2 \('leaf width'\): the cell is empty",
        ),
        ("T\n\n" + CLEAN.replace("4,", "n/a,"), "kind", r"row 6, column 1 \('length'\).*'n/a'"),
        (CLEAN.replace("1.5", "nan"), "kind", "row 2, column 1.*found 'nan'"),
        (CLEAN.replace("1200", "1_2"), "kind", "row 2, column 2.*found '1_2'"),
        (CLEAN.replace("1.5,1200", "?,?"), -1, r"row 2, column 1.*found '\?'"),
        (HEADLESS.replace("1200,oak", "1200,"), -1, "row 1, column 3: the cell is empty"),
        (CLEAN.replace("1.5", "1,5"), "kind", "row 2: expected 3 cells, found 4"),
        (CLEAN.replace("ash", '"ash'), "kind", "row 3: .*quotes"),
        (CLEAN.replace("1.5", '"1.5"2'), "kind", "row 2: .*quotes"),
        (GERMAN.replace("4;", "4.5;").replace("1200", "1,2"), -1, "row 4.*decimal mark is ','"),
        ("a;b\n1,234;x\n5;y\n", "b", "row 2, column 1.*decimals or thousands"),
        ("a\n1,5\n2,25\n", None, "decimal comma"),
        ("0,1,2\n4,5,6\n", None, "header as pandas writes"),
        ("a,b\n1,0\n2,?\n3,1\n", "b", r"row 3, column 2.*class number, found '\?'"),
        ("a,b\n1,0.5\n2,1\n", "b", "pass regression=True"),
        ("a,b\n1,250000\n2,1\n", "b", "too large for a class number"),
        (CLEAN, "species", r"no column 'species', only \['length'"),
        (CLEAN.replace("length", "KIND"), "Kind", "2 columns named"),
        (CLEAN.replace("ash", "Oak."), "kind", "row 3.*'Oak.' and 'oak' seem to be one class"),
        (CLEAN, 3, "has 3 columns"),
        (HEADLESS, "kind", "no header"),
        ("a,b\n", "b", "no rows"),
        ("", None, "no rows"),
        (CLEAN.encode("utf-16"), "kind", "not UTF-8"),
    ],
)
def test_a_fault_is_named_with_its_place(text, label, message, saved):
    with pytest.raises(DataError, match=rf"t\.csv.*{message}"):
        read_csv(saved(text), label)


LONG = 300_000  # far beyond the sampled rows, and several of pandas's chunks
FILLER = "1,2,oak\n"


def long_file(middle, end=""):
    return "a,b,kind\n" + FILLER * LONG + middle + FILLER * LONG + end


@pytest.mark.parametrize(
    ("middle", "end"),
    [
        ("1.5,1200,ash\n", ""),
        ('"1,5",1.200, ash \n', ""),
        ("\n,,\na,b,kind\n1.5,1200,ash,,,,\n", "Total,9,\n"),
    ],
)
def test_what_comes_late_in_a_long_file_reads_as_it_does_early(middle, end, saved):
    table = read_csv(saved(long_file(middle, end)), "kind")
    features, labels = np.tile([1.0, 2], (2 * LONG + 1, 1)), np.ones(2 * LONG + 1)
    features[LONG], labels[LONG] = (1.5, 1200), 0
    np.testing.assert_equal((table.features, table.labels), (features, labels))


@pytest.mark.parametrize(
    ("middle", "message"),
    [
        (b"1,,oak\n", "row 300002, column 2.*the cell is empty"),
        (b"1,n/a,oak\n", "row 300002, column 2.*found 'n/a'"),
        (b"1,5,2,oak\n", "row 300002: expected 3 cells, found 4"),
        (b"1,5,2,5,oak\n", "row 300002: expected 3 cells, found 5"),
        (b'1,2,"oak\n1,2,"ash"\n', "row 300002: .*quotes"),
        (b'"1.5"2,2,oak\n', "row 300002: .*quotes"),
        (b'"1,234",2,oak\n', "row 300002, column 1.*decimals or thousands"),
        (b"1,2,caf\xe9\n", "not UTF-8"),
    ],
)
def test_a_late_fault_is_named_with_its_place(middle, message, saved):
    with pytest.raises(DataError, match=message):
        read_csv(saved(long_file("@").encode().replace(b"@", middle)), "kind")


def test_cells_beyond_an_empty_margin_are_not_dropped(saved):
    with pytest.raises(DataError, match="row 302: expected 3 cells, found 6"):
        read_csv(saved("a,b,y,,,\n" + "5.5,7,0,,,\n" * 300 + "1,8,1,,9,9\n6,9,0,,,\n"), "y")


@pytest.mark.parametrize("delimiter", ",;")
def test_an_exponent_does_not_join_neighbouring_cells(delimiter, saved):
    text = "a,b,y\n5,7,0\n1e3,8,1\n6,9,0\n".replace(",", delimiter)
    assert read_csv(saved(text), "y").features.tolist() == [[5, 7], [1000, 8], [6, 9]]


@pytest.mark.parametrize("delimiter", "\t;")
@pytest.mark.parametrize(("late", "expected"), [("1,5", [1234, 1.5]), ("1.5", [1.234, 1.5])])
def test_a_late_cell_settles_the_decimal_mark(delimiter, late, expected, saved):
    text = ("a b\n" + "1.234 7\n" * 300 + f"{late} 8\n" * 400).replace(" ", delimiter)
    assert read_csv(saved(text)).features[[0, -1], 0].tolist() == expected


def test_an_unnamed_column_that_starts_late_is_not_dropped(saved):
    with pytest.raises(DataError, match="row 1, column 2: the cell is empty"):
        read_csv(saved("1,,2\n" * 1000 + "1,5,2\n"))


def test_numbers_are_exact_and_names_are_not_taken_for_numbers(saved):
    values = np.random.default_rng(0).normal(size=500) * np.logspace(-20, 5, 500)
    rows = [f"{x:.40f},{'1.1' if x < 0 else '1.10'},{'007' if x < 0 else 'NA'}" for x in values]
    path = saved("\n".join(["x,id,kind", *rows]))
    table = read_csv(path, "kind", ignore="id", class_names=["007", "NA"])
    np.testing.assert_equal((table.features[:, 0], table.labels), (values, values > 0))
    assert len(read_csv_sequences(path, sequence="id", features="x")) == 2


def test_a_pipe_is_read_whole():
    reading, writing = os.pipe()
    with os.fdopen(reading), os.fdopen(writing, "w") as file:
        file.write("a,b,kind\n" + FILLER * 1500)
        file.close()
        assert len(read_csv(f"/dev/fd/{reading}", "kind")) == 1500


def test_options_settle_what_is_ambiguous(saved):
    path = saved("a;b\n1,234;5\n")
    assert [read_csv(path, decimal=mark).features[0, 0] for mark in ".,"] == [1234, 1.234]
    path = saved("0,1,2\n4,5,6\n")
    assert [len(read_csv(path, header=header)) for header in (True, False)] == [1, 2]
    assert read_csv(saved("a\n1,5\n2,25\n"), delimiter=";").features.tolist() == [[1.5], [2.25]]
    assert read_csv(saved("a,é\n1,ü".encode("cp1252")), "É", encoding="cp1252").class_names == ["ü"]


def test_accents_match_however_they_are_coded_and_letters_keep_their_case(saved):
    path = saved("x,y\n1,caf\u00e9\n2,cafe\u0301\n3,a\n4,A\n")
    assert read_csv(path, "y").labels.tolist() == [2, 2, 1, 0]
    assert read_csv(path, "y", class_names=["cafe\u0301", "a", "A"]).labels.tolist() == [0, 0, 1, 2]


def test_labels_are_classes_or_quantities(saved):
    path = saved("id,a,n,sign,ok,cost\nu,1,2.0,-1,TRUE,0.5\nv,2,0,1,False,7\nw,3,2,-1,true,8\n")

    def read(label, **options):
        table = read_csv(path, label, features=["a"], **options)
        return table.labels.tolist(), table.class_names

    assert read("n") == ([2, 0, 2], ["0", "1", "2"])
    assert read("n", class_names=[2, 0]) == ([0, 1, 0], ["2", "0"])
    assert read("n", class_names="xyz") == ([2, 0, 2], ["x", "y", "z"])
    assert read("sign") == ([0, 1, 0], ["-1", "1"])
    assert read("ok") == ([1, 0, 1], ["false", "true"])
    assert read("cost", regression=True) == ([[0.5], [7], [8]], None)
    assert read(["cost", "ok"]) == ([[0.5, 1], [7, 0], [8, 1]], None)
    assert read_csv(path, "n", ignore=["id", -1]).feature_names == ["a", "sign", "ok"]
    with pytest.raises(DataError, match=r"row 3.*'v' is none of the classes"):
        read("id", class_names=["u", "w"])


def test_a_table_equals_pandas_trains_and_keeps_its_classes_apart(tmp_path):
    iris = load_iris(as_frame=True)
    frame = iris.data.assign(species=iris.target_names[iris.target])
    frame.to_csv(tmp_path / "all.csv", sep=";", decimal=",")
    frame[50:].to_csv(tmp_path / "some.csv", index=False)
    table = read_csv(tmp_path / "all.csv", "Species")
    np.testing.assert_equal((table.features, table.labels), (iris.data.values, iris.target.values))
    training, held_out = NormalizerStandardize().fit(table)(table).split(0.2)
    assert np.bincount(held_out.labels).tolist() == [10, 10, 10]
    net = nn.MultiLayerNetwork([nn.OutputLayer(n_in=4, n_out=3)])
    with pytest.raises(DataError, match="class_names of the model"):
        net.fit(training, validation_data=read_csv(tmp_path / "some.csv", "species"))
    net.class_names = training.class_names
    with pytest.raises(DataError, match="'versicolor' is number 1 for the model and 0 in the data"):
        net.evaluate(read_csv(tmp_path / "some.csv", "species"))
    some = read_csv(tmp_path / "some.csv", "species", class_names=net.class_names)
    assert net.evaluate(some).accuracy == net.evaluate(iris.data[50:], iris.target[50:]).accuracy


STEPS = "id,a,b,kind,tag\np,1,2,up,0\nq,7,8,down,1\np,3,4,up,2\np,5,6,up,1\n"
PADDED = np.array([[[1, 2], [3, 4], [5, 6]], [[7, 8], [0, 0], [0, 0]]])
MASK = [[1, 1, 1], [1, 0, 0]]


def test_sequences_are_padded_and_masked(saved):
    path = saved(STEPS)
    whole = read_csv_sequences(path, "kind", sequence="ID", ignore="tag")
    np.testing.assert_equal(whole.features, PADDED.transpose(0, 2, 1))
    assert (whole.labels.tolist(), whole.features_mask.tolist()) == ([1, 0], MASK)
    assert (whole.class_names, whole.labels_mask) == (["down", "up"], None)
    options = {"sequence": "id", "features": ["a", "b"]}
    steps = read_csv_sequences(path, "tag", per_step=True, format="NWC", **options)
    np.testing.assert_equal(steps.features, PADDED)
    assert (steps.labels.tolist(), steps.labels_mask.tolist()) == ([[0, 2, 1], [1, 0, 0]], MASK)
    amounts = read_csv_sequences(path, ["tag"], per_step=True, **options)
    assert amounts.labels.tolist() == [[[0, 2, 1]], [[1, 0, 0]]]
    with pytest.raises(DataError, match=r"row 4, column 5.*changes within the sequence"):
        read_csv_sequences(path, "tag", **options)
    with pytest.raises(ConfigurationError, match="sequence="):
        read_csv_sequences(path, "kind")


def test_each_file_may_hold_a_sequence_with_its_columns_in_any_order(saved, tmp_path):
    frame = pd.read_csv(saved(STEPS))
    frame[frame.id == "p"][["a", "b", "kind"]].to_csv(tmp_path / "p.csv")
    files = [tmp_path / "p.csv", saved("Kind;B;A\ndown;8;7\n", "q.csv")]
    data = read_csv_sequences(files, "kind")
    layers = [nn.LSTM(n_out=4), nn.GlobalPoolingLayer(), nn.OutputLayer(n_out=2)]
    net = nn.MultiLayerNetwork(layers, input_type=nn.InputType.recurrent(2))
    alone = [net.output(x.T[None]) for x in (PADDED[0], PADDED[1, :1])]
    np.testing.assert_allclose(net.output(data), np.concatenate(alone), atol=1e-6)
    assert data.labels.tolist() == [1, 0]
    with pytest.raises(DataError, match=r"r\.csv has \['a'\]"):
        read_csv_sequences([*files, saved("a,kind\n1,up\n", "r.csv")], "kind")


def test_the_names_of_another_table_go_by_position_without_a_header(saved):
    names = read_csv(saved(CLEAN), "kind").feature_names
    assert read_csv(saved(HEADLESS), -1, features=names).features.tolist() == FEATURES
