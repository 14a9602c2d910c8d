"""Following a refusal's advice works. The options are taken from the message itself."""

import ast
import re

import numpy as np
import pandas as pd
import pytest

import trax_ring
from trax_ring import cli, data
from trax_ring.data import inference_tables
from trax_ring.storage.ledger import Ledger
from trax_ring.storage.locales import Locale

Y = np.random.default_rng(0).choice(["p", "q"], 60)
Z = np.random.default_rng(1).normal(size=60)


def table(x=Z, **others):
    return pd.DataFrame({"x": np.resize(x, 60), "y": Y, **others})


def refusal(work, *arguments, **options):
    with pytest.raises((ValueError, FileExistsError)) as caught:
        work(*arguments, **options)
    return str(caught.value)


def advice_in(message):
    """Each way out that names a keyword."""
    ways = [{"columns": ast.literal_eval(x)} for x in re.findall(r"columns=(\{.*?\})", message)]
    ways += [{"decimal": mark} for mark in ".," if "decimal=" in message]
    ways += [{"day_first": first} for first in (True, False) if "day_first=" in message]
    ways += [{"encoding": "cp1250"}] * ("encoding=" in message)
    assert ways, message
    return ways


@pytest.mark.parametrize(
    "frame",
    [
        table(["1,234", "2,500"]),
        table(["01/02/2024", "03/04/2024"]),
        table([f"12-03-{day:02}" for day in range(1, 13)]),
        table([f"15-Mar-{year}" for year in range(20, 61)]),
        table(["0:45", "3:20", "1:01:05"]),
        table([*np.arange(30) / 4, "<5"]),
        table([f"{i} kg" for i in range(25)] + ["154 lb"]),
        table(["1.082", "594", "12.500"]),
        table(copy=Y),
        table(y=[f"{i:03}" for i in range(60)]),
        table(np.arange(60)),
    ],
)
def test_for_training(frame):
    for options in advice_in(refusal(data.from_table, frame, "y")):
        assert len(data.from_table(frame, "y", **options).training) > 40


@pytest.mark.parametrize(
    ("trained", "cells"),
    [
        (["red", "green"], ["rot"]),
        (Z, [None]),
        (Z, [1e6]),
        (["70 kg", "80 kg"], ["70 kilo"]),
        (["2024-01-01", "2024-02-01"], ["1924-01-01"]),
    ],
)
def test_for_predicting(trained, cells):
    def read(columns):
        return list(
            inference_tables.Reader(table(cells), coding, Locale(), columns, Ledger()).chunks()
        )

    coding = data.from_table(table(trained), "y").coding
    for options in advice_in(refusal(read, {})):
        assert len(read(**options)[0][0]) == 60


@pytest.mark.parametrize(
    ("old", "new", "advice", "mended", "options"),
    [
        (b"\n2,", b"\n2,5,", "in quotes", b'\n"2,5",', {}),
        (b"\n2,", b"\nchecked\n2,", "take it out", b"\n2,", {}),
        (b"\n2,", b"\n2?,", "Correct or empty", b"\n,", {}),
        (b"x,", b"y,", "a name of its own", b"x,", {}),
        (b"\n2,", b"\n,", "Fill it", b"\n2,", {"group": "x"}),
    ],
)
def test_for_a_file(tmp_path, old, new, advice, mended, options):
    text = table(np.arange(30), z=Z.round()).to_csv(index=False, float_format="%d").encode()
    (path := tmp_path / "a.csv").write_bytes(text.replace(old, new))
    assert advice in refusal(data.from_table, path, "y", **options)
    path.write_bytes(text.replace(old, mended))
    assert data.from_table(path, "y", **options).prepared.ledgers["Data"].n_used == 60


def test_for_an_encoding(tmp_path):
    (path := tmp_path / "a.csv").write_bytes(table(["Plzeň", "Brno"]).to_csv().encode("cp1250"))
    [options] = advice_in(refusal(data.from_table, path, "y", encoding="utf-8"))
    assert "Plzeň" in str(data.from_table(path, "y", **options))


def test_for_two_sheets_and_for_a_held_out_part_that_was_trained_on(tmp_path):
    with pd.ExcelWriter(tmp_path / "a.xlsx") as book:
        for sheet in ("old", "new"):
            table().to_excel(book, sheet_name=sheet)
    assert "a file of its own" in refusal(data.from_table, tmp_path / "a.xlsx", "y")
    table().to_excel(tmp_path / "a.xlsx")
    message = refusal(data.from_table, tmp_path / "a.xlsx", "y", held_out=tmp_path / "a.xlsx")
    assert "leave out held_out" in message
    assert len(data.from_table(tmp_path / "a.xlsx", "y").held_out) == 12


def test_for_a_folder_with_another_fit(tmp_path, capsys):
    lamp = np.where(Y == "p", "green", "red").astype(object)
    lamp[::13] = "amber"
    table(lamp).replace({"green": "red", "red": "green"}).to_csv(path := tmp_path / "a.csv")
    (run := tmp_path / "run").mkdir()
    (run / "notes.txt").write_text("mine")
    (run / ".replaced_parts").mkdir()

    def fit(*more):
        return cli.main(["fit", str(path), "--target=y", "-o", str(run), *more])

    assert fit("--epochs=1") == 0
    assert fit("--epochs=20") == 1 and "with other settings" in capsys.readouterr().err
    assert fit("--epochs=20", "--force") == 0
    table(lamp).to_csv(path)
    assert fit("--epochs=20") == 1 and "of other data" in capsys.readouterr().err
    assert fit("--epochs=20", "--force") == 0
    assert trax_ring.evaluate(run, path)["accuracy"] > 0.85
    assert (run / "notes.txt").read_text() == "mine"
    assert [path.name for path in run.glob(".replaced*")] == [".replaced_parts"]
