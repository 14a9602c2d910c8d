"""Tables as people save them: read alike, or refused with the cause."""

import zipfile

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.fitting.files import customers
from trax_ring import data
from trax_ring.data import training_table
from trax_ring.storage import sheets

FRAME, SPENT = customers()


def seen(source, target="stays", **options):
    """The training examples as the model gets them."""
    inputs = data.from_table(source, target, **options)
    return inputs.training.take(np.arange(len(inputs.training)))


def notes(frame, target="stays", **options):
    return data.from_table(frame, target, **options).prepared.notes


@given(
    sep=st.sampled_from(",;\t|"),
    decimal=st.sampled_from(".,"),
    dates=st.sampled_from(
        ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%d-%b-%Y", "%B %d, %Y"]
    ),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    title=st.sampled_from(["", "Customers\n\n", "Exported{0}today{0}{0}{0}{0}\n"]),
    empty=st.sampled_from(["", "NA", "n/a"]),
    shouts=st.booleans(),
)
def test_any_spelling_gives_the_same_examples(
    tmp_path_factory, sep, decimal, dates, encoding, title, empty, shouts
):
    text = FRAME.to_csv(index=False, sep=sep, decimal=decimal, date_format=dates, na_rep=empty)
    text = title.format(sep) + text.replace("\n", "\n\n", 3)
    path = tmp_path_factory.mktemp("table") / "table.csv"
    path.write_text(text.upper() if shouts else text, encoding, newline="\r\n")
    np.testing.assert_equal(seen(path), seen(FRAME))


def test_workbooks_and_parquet_give_the_same_examples(tmp_path):
    with pd.ExcelWriter(tmp_path / "book.XLSX", engine="openpyxl") as book:
        pd.DataFrame({"About": ["Our customers"]}).to_excel(book, sheet_name="About")
        FRAME.to_excel(book, sheet_name="Data", startrow=2, startcol=1, index=False)
    FRAME.astype({"plan": "category"}).to_parquet(tmp_path / "table.parquet")
    for name in ("book.XLSX", "table.parquet"):
        np.testing.assert_equal(seen(tmp_path / name), seen(FRAME))


def test_a_row_of_totals_and_the_order_of_columns_change_nothing(tmp_path):
    frame = FRAME.assign(stays=SPENT.round())
    text = frame.iloc[:, ::-1].to_csv(index=False)
    (tmp_path / "a.csv").write_text(f"{text},Total,,,{frame.income.sum()},\n", "utf-8")
    np.testing.assert_equal(seen(tmp_path / "a.csv"), seen(frame))


def test_it_says_how_each_column_was_understood_and_can_be_overruled():
    assert "ignored, since it numbers the rows" in notes(FRAME)["Column 'id'"]
    assert notes(FRAME)["Column 'income'"] == f"numbers; {FRAME.income.isna().sum()} empty"
    assert notes(FRAME)["Column 'plan'"] == "3 categories: basic, größer, plus"
    assert notes(FRAME)["Column 'joined'"] == "dates, as day, month, weekday"
    overruled = notes(FRAME, columns={"ID": "number", "plan": "ignore"})
    assert overruled["Column 'id'"] == "numbers" and "ignored" in overruled["Column 'plan'"]


def test_only_the_training_part_is_learned_from():
    before = data.from_table(FRAME, "stays")
    changed = FRAME.copy()
    held_out = before.prepared.held_out.names - 1
    changed.loc[held_out, ["income", "plan"]] = 1e6, "new"
    assert data.from_table(changed, "stays").coding == before.coding
    training = FRAME.income.drop(held_out)
    income = before.coding.features.slots[0]
    assert (income.center, 1 / income.gain) == pytest.approx(
        (training.mean(), training.std(ddof=0))
    )


def test_groups_stay_whole_and_time_holds_out_the_latest():
    def parts(**options):
        prepared = data.from_table(FRAME, "stays", validation=0.2, **options).prepared
        three = prepared.training, prepared.validation, prepared.held_out
        return [FRAME.iloc[part.names - 1] for part in three]

    assert sum(part.shop.nunique() for part in parts(group="shop")) == FRAME.shop.nunique()
    first, second, third = (part.joined for part in parts(time="joined"))
    assert first.max() < second.min() and second.max() < third.min() and len(third) == 24


def test_a_held_out_table_is_matched_by_name_and_may_hold_the_unknown():
    other = FRAME.iloc[:4, ::-1].assign(plan="new", stays=["YES", "no", "maybe", None])
    inputs = data.from_table(FRAME, "stays", held_out=other)
    assert len(inputs.training) == len(FRAME)
    x, y = inputs.held_out.take(np.arange(3))
    assert y.tolist() == [1, 0, -1] and np.isfinite(x).all()


@pytest.mark.parametrize(
    ("changes", "options", "cause"),
    [
        ({}, {"target": "stay"}, "no column 'stay'. Its columns are: id, income"),
        ({"stays": "yes"}, {}, "one class in the training part, 'yes'"),
        ({"stays": None}, {}, "empty in every row"),
        ({"stays": [f"c{i}" for i in range(120)]}, {}, "96 classes|120 classes|too few rows"),
        ({"copy": FRAME.stays}, {}, "'copy' is the target 'stays'"),
        ({"flag": (FRAME.stays == "no") * 1}, {}, "'flag' is the target"),
        ({"stays": SPENT, "cents": 100 * SPENT}, {}, "'cents' is the target"),
        ({"income": ["ca. 12", *FRAME.income[1:]]}, {}, "'ca. 12' in row 1 of 'income' is not a"),
        ({"joined": "01/02/2024"}, {}, "day or with the month"),
        ({"income": "1,234"}, {}, "decimal mark"),
        ({"plan ": 1}, {}, "two columns called 'plan'"),
        ({}, {"columns": {"plan": "text"}}, "one of number, category"),
        ({}, {"group": "income"}, "empty in row"),
        ({}, {"time": "plan"}, "dates or numbers"),
        ({}, {"held_out": 20}, "share from 0 to below 1"),
    ],
)
def test_bad_input_is_named(changes, options, cause):
    with pytest.raises(ValueError, match=cause):
        data.from_table(FRAME.assign(**changes), **{"target": "stays"} | options)


@pytest.mark.parametrize(
    ("name", "contents", "cause"),
    [
        ("a.csv", b"", "is empty"),
        ("a.csv", b"x,stays\n", "no rows"),
        ("a.csv", b"x,stays\n1,no\n2,5,yes\n", "line 3, has 3 cells"),
        ("a.csv", bytes(range(256)), "cannot be read|no column|no rows"),
        ("a.xlsx", b"x,stays\n", "cannot be read as a workbook"),
        ("a.parquet", b"x,stays\n", "cannot be read as a Parquet"),
    ],
)
def test_a_damaged_file_is_named(tmp_path, name, contents, cause):
    (tmp_path / name).write_bytes(contents)
    with pytest.raises(ValueError, match=cause):
        data.from_table(tmp_path / name, "stays")


def test_sizes_past_the_limits_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(training_table, "MAX_CELLS", 100)
    monkeypatch.setattr(sheets, "MAX_WORKBOOK_BYTES", 1000)
    with zipfile.ZipFile(tmp_path / "big.xlsx", "w", zipfile.ZIP_DEFLATED) as book:
        book.writestr("sheet", bytes(2000))
    for source in (FRAME, tmp_path / "big.xlsx", pd.DataFrame(np.zeros((1, 5001)))):
        with pytest.raises(ValueError, match="limit"):
            data.from_table(source, "stays")
