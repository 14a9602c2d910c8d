"""Every row of a file is given, or is counted with its reason."""

import csv
import gzip
import zipfile

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from trax_ring.storage import delimited
from trax_ring.storage.ledger import Ledger
from trax_ring.storage.tables import open_table


def read(path, text=None, wanted=("x",), **options):
    if text is not None:
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
    frame = pd.concat(open_table(path, wanted, **options).chunks(ledger := Ledger()))
    assert ledger.n_used == len(frame)
    return frame.astype(object).where(frame.notna(), ""), ledger


@settings(max_examples=60)
@given(
    texts=st.lists(st.text('ab ,;"\n', max_size=8), min_size=1, max_size=12),
    separator=st.sampled_from(",;\t"),
    block=st.sampled_from([5, 40, 1000]),
)
def test_any_text_that_csv_writes_comes_back_with_its_line(
    tmp_path_factory, texts, separator, block
):
    path, rows = (
        tmp_path_factory.mktemp("text") / "a.csv",
        [[str(i), t] for i, t in enumerate(texts)],
    )
    with path.open("w", newline="") as file:
        csv.writer(file, delimiter=separator).writerows([["x", "text"], *rows])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(delimited, "_BLOCK", block)
        frame, ledger = read(path)
    assert [text.strip() for text in frame.text] == [text.strip() for text in texts]
    assert list(frame.index) == [2 + i + "".join(texts[:i]).count("\n") for i in range(len(texts))]
    assert ledger.is_clean


@pytest.mark.parametrize("separator", ",\t")
@pytest.mark.parametrize("later", ["fine", 'a nail of 5"', '"so, so"', '"Also bad'])
@pytest.mark.parametrize("block", [64, 2**22])
def test_a_stray_quote_costs_no_row(tmp_path, monkeypatch, separator, later, block):
    monkeypatch.setattr(delimited, "_BLOCK", block)
    notes = ["fine"] * 100
    notes[19], notes[69] = '"Great value', later
    lines = [f"x{separator}note\n", *(f"{i}{separator}{x}\n" for i, x in enumerate(notes))]
    frame, ledger = read(tmp_path / "a.csv", "".join(lines))
    assert frame.x.tolist() == list(map(str, range(100))) and frame.note[21] == '"Great value'
    assert ledger.remarks["with a stray quote, which is read as text"].first == "line 21"


def test_what_is_no_row_is_counted_with_its_first_line(tmp_path):
    text = "Sales\n\nshop,x\n,kg\na,1\n\n,\nshop,x\nb,2\nc,4\nTotal,7\n\nSource: us\n\n"
    frame, ledger = read(tmp_path / "a.csv", text)
    assert frame.shop.to_dict() == {5: "a", 9: "b", 10: "c"}
    assert ledger.aside == {
        "above the header": (1, "line 1"),
        "units under the header": (1, "line 4"),
        "empty": (3, "line 6"),
        "the header once more": (1, "line 8"),
        "a total": (1, "line 11"),
        "a note under the table": (1, "line 13"),
    }


@pytest.mark.parametrize(
    ("first", "last", "is_total"),
    [
        ("Good", "Average,3.33", True),
        ("Good", "Total:,10", True),
        ("Good", ",10", True),
        ("Good", "Average,9", False),
        ("Average", "Average,3.33", False),
        ("Good", ",9", False),
    ],
)
def test_a_total_is_one_only_if_its_numbers_are(tmp_path, first, last, is_total):
    frame, _ = read(tmp_path / "a.csv", f"grade,x\n{first},3\nBad,3\nBad,4\n{last}\n")
    assert len(frame) == 4 - is_total


def test_subtotals_and_a_total_on_top_are_set_aside(tmp_path):
    rows = "All shops,15,5\na,1,1\nb,2,1\nNorth total,3,2\nc,3,1\nd,4,1\ne,5,1\nSubtotal,12,3\n"
    frame, ledger = read(tmp_path / "a.csv", f"shop,x,n\n{rows}Grand Total,15,5\n")
    assert "".join(frame.shop) == "abcde" and ledger.aside == {"a total": (4, "line 2")}


def test_a_header_of_two_rows_with_units_under_it(tmp_path):
    text = ",Mon,,Tue,\nx,in,out,in,out\nUnits,V,W,V,W\n" + "a,1,2,3,4\n" * 3
    frame, _ = read(tmp_path / "a.csv.gz", gzip.compress(text.encode()))
    assert list(frame) == ["x", "Mon in", "Mon out", "Tue in", "Tue out"] and len(frame) == 3


def test_a_name_in_the_header_may_take_two_lines(tmp_path):
    frame, ledger = read(tmp_path / "a.csv", 'x,"net\nprice"\n1,2\n3,4\n')
    assert frame["net price"].to_dict() == {3: "2", 4: "4"} and ledger.is_clean


def test_an_empty_cell_of_a_single_column_is_a_row(tmp_path):
    assert read(tmp_path / "a.csv", 'x\n1,5\n\n3\n""\n\n')[0].x.tolist() == ["1,5", "", "3", ""]


def test_merged_cells_give_their_value_to_each_row(tmp_path):
    import openpyxl

    book = openpyxl.Workbook()
    for row in [[], [None, "Sites"], [None, "site", "x"], *([None, "north", i] for i in range(4))]:
        book.active.append(row)
    book.active.merge_cells("B2:C2")
    book.active.merge_cells("B4:B6")
    book.save(tmp_path / "a.xlsx")
    assert read(tmp_path / "a.xlsx")[0].site.to_dict() == dict.fromkeys(range(4, 8), "north")


def test_merged_cells_that_cannot_be_read_are_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.ods", "w") as book:
        book.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        book.writestr("META-INF/manifest.xml", "<manifest/>")
        book.writestr("content.xml", '<table:table-cell table:number-rows-spanned="2"/>')
    with pytest.raises(ValueError, match="merged cells"):
        read(tmp_path / "a.ods")


@pytest.mark.parametrize(
    ("encoding", "towns", "n_plain"),
    [
        ("cp1250", ["Plzeň", "České Budějovice", "Třebíč"], 0),
        ("cp1252", ["Zürich", "São Paulo"], 120_000),
        ("cp1252", ["Málaga", "A Coruña"], 0),
        ("cp1251", ["Москва", "Казань"], 0),
        ("utf-16", ["東京", "Zürich"], 3),
        ("utf-8", ["Zürich"], 120_000),
    ],
)
def test_an_encoding_is_found_and_stated(tmp_path, encoding, towns, n_plain):
    text = "x,town\n" + "12.5,Oslo\n" * n_plain + "".join(f"1,{town}\n" for town in towns)
    frame, ledger = read(tmp_path / "a.csv", text.encode(encoding))
    assert frame.town[n_plain:].tolist() == towns
    assert (encoding in str(ledger)) == (encoding != "utf-8")


def test_a_stated_encoding_overrules(tmp_path):
    frame, _ = read(tmp_path / "a.csv", "x,y\n1,Zürich\n".encode("cp850"), encoding="CP850")
    assert frame.y.tolist() == ["Zürich"]
