"""Tables of known values, written in random mixes of the ways that people and programs have."""

import csv
import dataclasses

import numpy as np
import pandas as pd

DATES = [
    *("%Y-%m-%d", "%Y/%m/%d", "%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y", "%d.%m.%Y", "%m/%d/%y"),
    *("%d.%m.%y", "%d-%b-%y", "%d %B %Y", "%b %d, %Y", "%A, %B %d, %Y", "%Y%m%d"),
]
CLOCKS = ["", " %H:%M:%S", " %I:%M:%S %p", " %H:%M:%S GMT+2", " %H:%M:%S-05:00"]
LABELS = [
    ["basic", "plus", "größer"],
    ["EU", "NA", "APAC"],
    ["AA", "Aa", "aa"],
    ["01234", "1234", "90210"],
    ["Smith, Jones", 'nail of 5"', "a;b|c"],
    ["Total", "Average", "Good"],
    ["first line\nsecond, and more", "one line", '"quoted"'],
]
DRESSES = ["{}", "{}", "{} kg", "CHF {}", "${}", "{} €"]


@dataclasses.dataclass
class Written:
    """A file, its true values in the units of a model's raw numbers, and its other rows."""

    path: object
    truth: pd.DataFrame
    n_other_rows: int = 0


def write(folder, seed):
    rng = np.random.default_rng(seed)

    def any_of(options):
        return options[rng.integers(len(options))]

    n, first_day = int(rng.integers(25, 60)), pd.Timestamp(any_of(["1955", "1998", "2023"]))
    date_format = any_of(DATES)
    clock = "" if date_format == "%Y%m%d" else any_of(CLOCKS)
    frame = pd.DataFrame(
        {
            "amount": rng.normal(0, any_of([3, 800, 2e6]), n).round(any_of([1, 2, 3])),
            "count": rng.integers(0, any_of([9, 60_000]), n),
            "share": rng.integers(0, 1000, n) / 1000,
            "when": first_day + pd.to_timedelta(rng.integers(0, 3000, n), "D"),
            "took": pd.to_timedelta(rng.integers(1500, 9000, n), "s"),
            "kind": rng.choice(any_of(LABELS), n),
            "y": rng.choice(["up", "down"], n),
        }
    )
    frame["when"] += pd.to_timedelta(rng.integers(0, 86400, n) * bool(clock), "s")
    frame = frame.astype({"count": "Int64"}).mask(rng.random(frame.shape) < any_of([0, 0.08]))
    frame = frame[frame.notna().any(axis=1)].reset_index(drop=True)
    truth = frame.assign(
        when=(frame.when - pd.Timestamp(0)) / pd.Timedelta(days=1),
        took=frame.took.dt.total_seconds(),
        kind=frame.kind.str.replace("\n", " "),
    ).astype({"count": float})
    frame = frame.iloc[:, rng.permutation(frame.shape[1])]

    suffix = any_of([".csv"] * 6 + [".xlsx", ".parquet"])
    path = folder / f"table{suffix}"
    if suffix == ".parquet":
        frame.to_parquet(path)
        return Written(path, truth)
    if suffix == ".xlsx":
        import openpyxl

        book = openpyxl.Workbook()
        rows = frame.astype(object).where(frame.notna(), None).to_numpy().tolist()
        for row in [["Our orders"], [], list(frame), *rows]:
            book.active.append(row)
        book.save(path)
        return Written(path, truth, 1)

    decimal, thousands = any_of(
        [(".", ""), (".", ","), (".", "'"), (",", ""), (",", "."), (",", "\xa0")]
    )
    dress, has_percent, has_short = any_of(DRESSES), rng.random() < 0.5, rng.random() < 0.5
    east = pd.Timedelta(hours={"+2": 2, "00": -5}.get(clock[-2:], 0))

    def number(x):
        return f"{x:,}".translate({ord(","): thousands, ord("."): decimal})

    def duration(x):
        hours, rest = divmod(x.seconds, 3600)
        return f"{hours}:" * (hours > 0 or not has_short) + f"{rest // 60:02}:{rest % 60:02}"

    spelling = {
        "amount": lambda x: dress.format(number(x)),
        "count": number,
        "share": lambda x: f"{number(round(100 * x, 1))}%" if has_percent else number(x),
        "when": lambda x: (x + east).strftime(date_format + clock),
        "took": duration,
    }
    empty = any_of(["", "", "n/a", "NULL", "NaN"])
    rows = [
        [empty if pd.isna(x) else spelling.get(name, str)(x) for name, x in row.items()]
        for row in frame.to_dict("records")
    ]
    title = any_of([[], [["Our orders"], []], [["Exported by", "a program"]]])
    blank = [any_of([[], [""] * frame.shape[1]])] * int(rng.integers(2))
    note = any_of([[], [], [["Source: our shop"]]])
    encoding = any_of(["utf-8", "utf-8-sig", "utf-16", "cp1252"])
    with path.open("w", encoding=encoding, newline="") as file:
        csv.writer(
            file,
            delimiter=any_of(",;\t|"),
            quoting=any_of([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
            lineterminator=any_of(["\n", "\r\n"]),
        ).writerows([*title, list(frame), *rows[:7], *blank, *rows[7:], *note])
    return Written(path, truth, bool(title) + len(blank) + len(note))
