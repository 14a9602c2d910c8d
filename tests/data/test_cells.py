"""A column has one format, in training and for the model afterwards."""

import decimal

import numpy as np
import pandas as pd
import pytest

from trax_ring import data
from trax_ring.data import inference_tables
from trax_ring.storage import delimited, labels
from trax_ring.storage.ledger import Ledger
from trax_ring.storage.locales import Locale

NAN = np.nan


def frame_of(cells, name="x"):
    return pd.DataFrame({name: cells, "y": np.sqrt(np.random.default_rng(0).random(len(cells)))})


def prepared(cells, name="x", **options):
    return data.from_table(frame_of(cells, name), "y", held_out=0.0, **options).prepared


def values(cells, **options):
    rows = prepared(cells, **options).training
    return rows.read(np.arange(len(rows)))[:, 0]


def later(trained, cells, ledger=None, **kinds):
    table = cells if hasattr(cells, "suffix") else frame_of(cells)
    reader = inference_tables.Reader(
        table, prepared(trained).coding, Locale(), kinds, ledger or Ledger()
    )
    return np.concatenate([rows.read(np.arange(len(rows)))[:, 0] for rows, _ in reader.chunks()])


def days(*dates):
    return [(pd.Timestamp(date) - pd.Timestamp(0)) / pd.Timedelta(days=1) for date in dates]


@pytest.mark.parametrize(
    ("cells", "right"),
    [
        (["1,234.5", "$2,000", "(3)", "−4", "5-", "１e3"], [1234.5, 2000, -3, -4, -5, 1000]),
        (["1.234,5", "2.000 €", "1 000", "-"], [1234.5, 2000, 1000, NAN]),
        (["1.234", 2.5, "7", "#DIV/0!"], [1.234, 2.5, 7, NAN]),
        (["70 kg", "82.5kg", "91", "64 KG"], [70, 82.5, 91, 64]),
        (["CHF 12.50", "CHF 1'250.00", "-CHF 3.00"], [12.5, 1250, -3]),
        (["1,23,456.5", "₹12.25"], [123456.5, 12.25]),
        (["30%", "7 %", "0"], [0.3, 0.07, 0]),
        (["1 year", "2 years", "11 years"], [1, 2, 11]),
        (["5'11", "6'", "5' 2\""], [71, 72, 62]),
        (["1.5", "unknown", "2.25", "3.5"], [1.5, NAN, 2.25, 3.5]),
        (["1.5", "2.5", "3.5", "4.5", *["refused"] * 3], [1.5, 2.5, 3.5, 4.5, NAN, NAN, NAN]),
        (["58:10", "59:40", "1:01:05"], [3490, 3580, 3665]),
        (["08:30", "1:05 PM", "12:00 am"], [30600, 47100, 0]),
        (["0 days 01:02:03", "1 day, 0:00:00.5", "-1 days +23:00:00"], [3723, 86400.5, -3600]),
        (pd.to_timedelta([90, 30], "s"), [90, 30]),
        ([decimal.Decimal("1.234"), decimal.Decimal("2.500")], [1.234, 2.5]),
        (
            ["2024/03/05 10:00 AM GMT+2", "5 May 2024 10:00 CET"],
            days("2024-03-05 08:00", "2024-05-05 09:00"),
        ),
        (
            ["13/02/2024", "01/02/2024", "2024-02-01T12:00:00+06:00"],
            days("2024-02-13", "2024-02-01", "2024-02-01 06:00"),
        ),
        (["15-Mar-50", "15-Mar-97", "1-Jan-05"], days("1950-03-15", "1997-03-15", "2005-01-01")),
        (["03.04.2024", "05.04.2024"], days("2024-04-03", "2024-04-05")),
        (
            ["10/Oct/2000:13:55:36 -0700", "1/May/2001:00:00:00 +0000"],
            days("2000-10-10 20:55:36", "2001-05-01"),
        ),
        ([20240305, 20231231], days("2024-03-05", "2023-12-31")),
    ],
)
def test_cells_are_what_a_person_takes_them_for(cells, right):
    np.testing.assert_allclose(values(cells), right, 1e-12)


def test_what_is_stated_overrules():
    assert list(values(["03.04.2024", "05.04.2024"], day_first=False)) == days(
        "2024-03-04", "2024-05-04"
    )
    assert list(values([45000, 45001], columns={"x": "date"})) == days("2023-03-15", "2023-03-16")
    assert list(values([45000, 45001], name="Order date")) == days("2023-03-15", "2023-03-16")
    assert list(values([202209, 202301], columns={"x": "date"})) == days("2022-09", "2023-01")
    assert list(values([1.6e12, 1.7e12], name="timestamp")) == [1.6e9 / 86400, 1.7e9 / 86400]
    assert list(values([45000, 45001], name="sales_to_date")) == [45000, 45001]
    assert "spreadsheet's dates" in prepared([45000, 45001]).notes["Column 'x'"]


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        (["13/02/2024", "14/02/2024", "02/13/2024"], "'02/13/2024' in row 3 of 'x' is not a date"),
        (["2024-02-28", "2024-02-30"], "'2024-02-30' in row 2"),
        (["2024-03-05 10:00 IST", "2024-03-06 10:00"], "IST"),
        (["1.5k", "2.5k", "850"], "'850' in row 3"),
        (["30%", "12.5%", "0.3"], "'0.3' in row 3"),
        (["1.5", "2.5", "3,5"], "'3,5' in row 3"),
        ([f"{i} kg" for i in range(30)] + ["154 lb"], "another unit"),
        (["1.5", "2.5", "3.5", "<0.5"], "'<0.5' in row 4"),
    ],
)
def test_what_no_format_explains_is_refused(cells, cause):
    with pytest.raises(ValueError, match=cause):
        values(cells)


def categories(cells, folder=None, **options):
    frame = frame_of(cells * 3)
    if folder:
        frame.to_csv(frame := folder / "table.csv", index=False)
    return list(
        data.from_table(frame, "y", held_out=0.0, **options).coding.features.slots[0].categories
    )


def test_codes_are_categories_and_typed_columns_keep_their_type(tmp_path):
    assert categories(["01234", "90210"], tmp_path) == ["01234", "90210"]
    assert categories(["2G", "3G", "4G"], tmp_path) == ["2G", "3G", "4G"]
    assert categories(["12B", "14C", "3A"], tmp_path) == ["12B", "14C", "3A"]
    assert categories(["basic", "Basic", "basic", "AA", "Aa"], tmp_path) == ["AA", "Aa", "basic"]
    assert categories(["basic", "Basic"], tmp_path, columns={"x": "label"}) == ["Basic", "basic"]
    assert categories(["red", "NA"], tmp_path) == ["red"]
    assert categories(["red", "NA"]) == ["NA", "red"]
    assert categories(["10115", "90210"]) == ["10115", "90210"]
    coding = data.from_table(frame_of(pd.Categorical([3, 7] * 5)), "y").coding
    assert coding.features.slots[0].categories == ["3", "7"]


@pytest.mark.parametrize(
    ("written", "typed"),
    [
        (["AA", "Aa", "aa"], None),
        (["1.1", "1.10", "1.2"], None),
        (["0073", "073", "74"], None),
        (["EU", "NA"], None),
        (["0", "1", "2"], [0, 1, 2]),
        (["0.0", "1.0"], [0, 1]),
        (["FALSE", "TRUE"], [False, True]),
    ],
)
def test_labels_are_kept_as_they_were_written(tmp_path, written, typed):
    frame = pd.DataFrame({"x": np.linspace(0, 1, 60), "y": np.resize(written, 60)})
    frame.to_csv(tmp_path / "table.csv", index=False)
    inputs = data.from_table(tmp_path / "table.csv", "y")
    found = inputs.coding.target.labels.tolist()
    assert sorted(map(repr, found)) == sorted(map(repr, typed or written))
    assert ("are kept apart" in str(inputs)) == bool(labels.lookalikes(written))
    assert sorted(data.from_table(frame, "y").coding.target.labels) == sorted(written)


def test_counts_are_numbers_and_codes_of_classes_are_not():
    rng = np.random.default_rng(0)

    def is_classes(y):
        frame = pd.DataFrame({"x": rng.normal(size=len(y)), "y": y})
        return hasattr(data.from_table(frame, "y").coding.target, "classes")

    assert not any(is_classes(rng.poisson(mean, n)) for mean in (0.8, 2, 6) for n in (200, 2000))
    assert is_classes(rng.integers(0, 10, 300))
    assert is_classes(rng.choice(5, 2000, p=[0.8, 0.05, 0.01, 0.06, 0.08]))


PERCENTS = [f"{i}%" for i in range(5, 60)]


@pytest.mark.parametrize(
    ("trained", "cells", "right"),
    [
        (["TRUE", "FALSE"] * 5, ["1", "yes", "no", "False"], [1, 1, 0, 0]),
        ([True, False] * 5, [1, 0], [1, 0]),
        ([1, 0] * 5, ["TRUE", "no"], [1, 0]),
        (PERCENTS, ["30", "45"], [0.3, 0.45]),
        (PERCENTS, [0.3, 0.45], [0.3, 0.45]),
        ([5.5, 60], ["30%"], [30]),
        ([0.05, 0.6], ["30%"], [0.3]),
        (pd.to_timedelta([60, 1400], "s"), ["12:30"], [750]),
        (pd.to_timedelta([1, 9], "D"), ["3 days"], [259200]),
        (["10 min", "90 min"], ["0:45:00"], [45]),
        (["70 kg", "90 kg"], ["80"], [80]),
        (["1.5", "2.5", "3.5", "4.5", *["Free"] * 3], ["free", "2"], [NAN, 2]),
        (["01234", "90210"] * 2, [1234], [0]),
        (["1,5", "2,5"], ["1,750"], [1.75]),
        (["13/02/2024", "14/02/2024"], ["01/02/2024"], days("2024-02-01")),
        (["1940-01-01", "2010-01-01"], ["15-Mar-50"], days("1950-03-15")),
        (["2023-01-01", "2024-01-01"], [45000], days("2023-03-15")),
    ],
)
def test_the_same_meaning_is_read_alike_later(trained, cells, right):
    np.testing.assert_allclose(later(trained, cells), right, 1e-12)


@pytest.mark.parametrize(
    ("trained", "good", "bad", "flaw"),
    [
        (["red", "green"] * 5, "red", "rot", "unknown"),
        ([1.5, 2.5], 2.0, None, "empty"),
        ([60.5, 90.5], 70.0, 70_000.0, "far outside training"),
        ([60_000.5, 90_000.5], 70_000.0, 70.0, "far outside training"),
    ],
)
def test_a_few_cells_of_no_use_are_counted_and_most_are_refused(trained, good, bad, flaw):
    later(trained, [good] * 18 + [bad] * 2, ledger := Ledger())
    assert ledger.remarks == {f"'x' is {flaw}": (2, "row 19")}
    with pytest.raises(ValueError, match=f"'x' is {flaw} in 18 of 20 rows"):
        later(trained, [good] * 2 + [bad] * 18)


def test_a_column_that_was_mostly_empty_in_training_may_be_empty():
    assert np.isnan(later([1.5, 2.5, 3.5] + [None] * 97, [None] * 100)).all()


def test_a_column_may_have_a_decimal_mark_of_its_own():
    frame = frame_of(["1.082", "594", "12.500"]).assign(latitude=["51.94", "52.1", "50.75"])
    with pytest.raises(ValueError, match="mark of thousands"):
        data.from_table(frame, "y")
    coding = data.from_table(frame, "y", held_out=0.0, columns={"x": "1.234,5"}).coding
    [(rows, _)] = inference_tables.Reader(frame, coding, Locale(), {}, Ledger()).chunks()
    assert rows.read(np.arange(3)).tolist() == [[1082, 51.94], [594, 52.1], [12500, 50.75]]


def test_another_order_of_day_and_month_is_stated():
    later(["13/02/2024", "14/02/2024"], ["01/02/2024", "02/13/2024"], ledger := Ledger())
    assert ledger.assumptions == ["'x' holds dates with the month first, unlike training's"]


def test_a_file_has_one_reading_however_late_its_proof_comes(tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "_BLOCK", 100)
    (path := tmp_path / "later.csv").write_text("x\n" + "01/12/2024\n" * 50 + "13/12/2024\n")
    trained = ["12/13/2023", "12/14/2024"]
    assert set(later(trained, path)) == set(days("2024-12-01", "2024-12-13"))
    path.write_text("x\n12/13/2024\n" + "01/12/2024\n" * 50 + "13/12/2024\n")
    with pytest.raises(ValueError, match="'13/12/2024' in line 53"):
        later(trained, path)
