"""Nothing in a table lets a model score better than it would on new rows."""

import numpy as np
import pandas as pd
import pytest

from trax_ring import data

RNG = np.random.default_rng(0)
NOISE = pd.DataFrame(RNG.normal(size=(100, 3)), columns=list("abc")).assign(y=["p", "q"] * 50)
SORTED = NOISE.sort_values("y", ignore_index=True)


def parts(prepared):
    return prepared.training, prepared.validation, prepared.held_out


def rows_in(part):
    return {row.tobytes() for row in part.read(np.arange(len(part)))}


@pytest.mark.parametrize(
    "frame",
    [NOISE, NOISE[["a", "y"]], pd.DataFrame(RNG.integers(0, 2, (100, 20))).assign(y=NOISE.y)],
)
def test_duplicates_stay_in_one_part(frame):
    thrice = pd.concat([frame] * 3).sample(frac=1, random_state=0).assign(order=range(300))
    for inputs in (
        data.from_table(thrice, "y", validation=0.1),
        data.from_arrays(thrice.drop(columns=["y", "order"]), thrice.y, validation=0.1),
    ):
        sets = list(map(rows_in, parts(inputs.prepared)))
        assert sum(map(len, sets)) == len(set.union(*sets))
        assert (
            sum(map(len, parts(inputs.prepared))) == 300 and 50 < len(inputs.prepared.held_out) < 70
        )


def test_duplicates_may_differ_in_a_tag():
    frame = pd.concat([NOISE.assign(export=month) for month in ("jan", "feb", "mar")])
    training, _, held_out = parts(data.from_table(frame, "y").prepared)
    assert not set((training.names - 1) % 100) & set((held_out.names - 1) % 100)


def test_the_axis_of_time_is_a_column_of_dates_or_of_rising_times():
    def axis(**columns):
        return data.from_table(NOISE.assign(**columns), "y").prepared.time_axis

    assert axis(born=pd.to_datetime(RNG.integers(0, 9000, 100), unit="D")) == "born"
    assert axis(lap=pd.to_timedelta(np.arange(100), "s")) == "lap"
    assert axis(year=2000 + np.arange(100) // 10) == "year"
    assert axis(year=RNG.integers(2000, 2010, 100), price=np.sort(NOISE.a)) is None


def test_rows_that_are_equal_by_chance_are_no_duplicates():
    frame = pd.DataFrame(RNG.integers(0, 3, (600, 3))).assign(y=RNG.choice(["p", "q"], 600))
    training, _, held_out = parts(data.from_table(frame, "y").prepared)
    assert rows_in(held_out) <= rows_in(training) and len(held_out) == 120
    assert len(data.from_table(frame[:400], "y", held_out=frame[400:]).held_out) == 200


def test_a_duplicate_that_cannot_join_its_original_is_set_aside():
    frame = pd.concat([NOISE.assign(site=np.arange(100) // 20), NOISE[:5].assign(site=range(5))])
    prepared = data.from_table(frame, "y", group="site").prepared
    assert not rows_in(prepared.training) & rows_in(prepared.held_out)
    assert prepared.ledgers["Data"].n_used == sum(map(len, parts(prepared))) < 105

    prepared = data.from_table(NOISE[:70], "y", held_out=NOISE[60:]).prepared
    assert prepared.ledgers["Held-out data"].n_used == len(prepared.held_out) == 30


def test_the_training_data_is_refused_as_the_held_out_part():
    few_values = NOISE.assign(a=NOISE.a > 0)[["a", "y"]]
    for frame, same in ((NOISE, NOISE[::-1]), (few_values, few_values)):
        with pytest.raises(ValueError, match="in the training data too"):
            data.from_table(frame, "y", held_out=same)
    with pytest.raises(ValueError, match="in the training data too"):
        data.from_arrays(NOISE[["a"]], NOISE.y, held_out=(NOISE[["a"]], NOISE.y))


@pytest.mark.parametrize(
    ("cells", "is_feature"),
    [
        (np.arange(1001, 1101), False),
        (np.arange(100)[::-1] * 10.0, False),
        (np.sort(RNG.choice(10**6, 100, replace=False)), False),
        (RNG.permutation(150)[:100], False),
        ([f"R-{i}" for i in range(100)], False),
        ([f"patient {i // 2}" for i in range(100)], False),
        (
            [
                f"{first} {last}"
                for first in ("Aa", "Bb", "Cc", "Dd", "Ee")
                for last in ("Vv", "Ww", "Xx", "Yy", "Zz")
            ]
            * 4,
            False,
        ),
        (RNG.integers(18, 90, 100), True),
        (RNG.integers(0, 10**6, 100), True),
        (np.sort(RNG.lognormal(12, 1, 100).astype(int)), True),
        ([f"shop {i // 4}" for i in range(100)], True),
    ],
)
def test_row_numbers_and_names_are_no_features_whatever_they_are_called(cells, is_feature):
    coding = data.from_table(SORTED.assign(nr=cells), "y").coding
    assert ("'nr'" in str(coding.to_dict())) == is_feature


def test_the_contents_define_the_run_and_their_spelling_does_not(tmp_path):
    frame = NOISE.assign(lamp=RNG.choice(["red", "green"], 100))
    frame.iloc[:, ::-1].to_csv(tmp_path / "a.csv", sep=";", decimal=",", index=False)
    corrected = frame.replace({"red": "green", "green": "red"})
    one, same, other = (
        data.from_table(x, "y").prepared for x in (frame, tmp_path / "a.csv", corrected)
    )
    assert one.checksum == same.checksum != other.checksum


def test_a_class_that_training_lacks_is_counted():
    frame = NOISE.assign(t=np.linspace(0, 1, 100), y=[*NOISE.y[:-2], "r", None])
    ledgers = data.from_table(frame, "y", time="t").prepared.ledgers
    assert ledgers["Data"].aside == {"without a target": (1, "row 100")}
    assert (ledgers["Classes"].n_read, ledgers["Classes"].n_used) == (3, 2)
