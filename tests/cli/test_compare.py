"""What a run records of itself, and `trax-ring compare`."""

import dataclasses
import functools
import re
import shutil
from pathlib import Path

import gin
import jax
import optax
import pytest
from PIL import Image

from tests.train.test_averaging import INPUTS, QUIET
from trax_ring import cli, models, optimizers
from trax_ring import layers as tl
from trax_ring.supervised import callbacks, checkpoints, lr_schedules, trainer_lib, training


def train(folder, width=8, optimizer=None, model=None, steps=3, **options):
    model = model or tl.Serial(tl.Dense(width), tl.Relu(), tl.Dense(4, name="head"))
    optimizer = optimizer or optimizers.Adam(0.01)
    return trainer_lib.train(
        folder, model, tl.L2Loss(), INPUTS, optimizer, steps=steps, **QUIET | options
    )


def lines_of(file):
    return file.read_text().splitlines()


def compared(capsys, *arguments):
    assert cli.main(["compare", *map(str, arguments)]) == 0
    rows = (re.split(r" {2,}", line.strip()) for line in capsys.readouterr().out.splitlines())
    return {label: cells for label, *cells in rows}


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_run_from_python_records_what_it_was_given_and_no_defaults(tmp_path):
    train(tmp_path, optimizer=optimizers.Adam(0.01, b1=0.5), ema=0.9, accumulate=2)
    lines = lines_of(tmp_path / "config.gin")
    assert lines[:4] == [
        "# model: Serial",
        "# model/0: Dense(n_units=8)",
        "# model/1: Relu",
        "# model/head: Dense(n_units=4, name='head')",
    ]
    given = [
        "optimizer: Adam(b1=0.5)",
        "learning rate: 0.01",
        "steps: 3",
        "ema: 0.9",
        "accumulate: 2",
    ]
    assert {f"# {line}" for line in given} <= set(lines) and len(lines) < 25
    gin.parse_config_file(tmp_path / "config.gin")
    assert not gin.config_str()


@pytest.mark.parametrize(
    ("options", "line"),
    [
        ({"lr_schedule": lr_schedules.warmup(5, 0.1)}, "warmup(n_warmup_steps=5, max_value=0.1)"),
        (
            {"lr_schedule": lambda step: 1 / (1 + step)},
            "schedule(step_0=1, step_1=0.5, mean=0.6111111)",
        ),
        ({"optimizer": optax.adam, "lr_schedule": 0.2}, "# optimizer: adam"),
        ({"optimizer": optax.sgd(0.25)}, "optax transformation(first_update=0.25)"),
        ({"model": models.MLP((5, 4))}, "# model: MLP(layer_widths=(5, 4))"),
    ],
)
def test_each_way_of_giving_a_setting_is_recorded(options, line, tmp_path):
    train(tmp_path, **{"optimizer": optimizers.Adam} | options)
    assert line in (tmp_path / "config.gin").read_text()


def test_any_argument_is_recorded_briefly_and_a_users_callback_only_by_name(tmp_path):
    @dataclasses.dataclass
    class Notify(callbacks.Callback):
        token: str

    class Odd(tl.Layer):
        def __init__(self, *things):
            super().__init__()

        def forward(self, x):
            return x

    things = jax.random.key(0), functools.partial(max, 1), list(range(10**4)), "two\nlines"
    model = tl.Serial(*map(Odd, things), tl.Dense(4))
    train(tmp_path, model=model, callbacks=[Notify("hush"), callbacks.StopAfter(steps=9)])
    text = (tmp_path / "config.gin").read_text()
    assert "# callbacks: Notify, StopAfter(steps=9)" in text and len(text) < 1000
    assert "hush" not in text + str(checkpoints.read(tmp_path))
    gin.parse_config(text)


def test_a_loop_records_how_far_it_has_been_run(tmp_path):
    task = training.TrainTask(
        lambda: INPUTS.train_stream(1), tl.L2Loss(), optimizers.SGD(0.1), None, 2
    )
    loop = training.Loop(tl.Dense(4), task, output_dir=tmp_path, n_devices=1, loggers=[])
    loop.run(2)
    loop.run(2)
    loop.close()
    (file,) = tmp_path.glob("*.gin")
    assert "# steps: 4" in lines_of(file)


def test_compare_shows_just_what_differs_and_the_scores(capsys):
    results = [train("runs/a"), train("runs/$b$", 6, optimizers.Adam(0.1), steps=4)]
    rows = compared(capsys, "runs/a", "runs/$b$")
    labels = list(rows)
    assert {label: rows[label] for label in labels[: labels.index("")]} == {
        "Settings": ["a", "$b$"],
        "model/0: n_units": ["8", "6"],
        "weights": ["76", "58"],
        "trained weights": ["76", "58"],
        "steps": ["3", "4"],
        "learning rate": ["0.01", "0.1"],
    }
    losses = [result.history.get("train", "metrics/loss")[-1][1] for result in results]
    assert list(map(float, rows["train loss"])) == pytest.approx(losses, 1e-4)
    with Image.open("compare.png") as plot:
        colours = {colour[:3] for _, colour in plot.getcolors(2**24)}
    assert {(31, 119, 180), (255, 127, 14)} <= colours  # one for each run

    before = Path("compare.png").read_bytes()
    rows = compared(capsys, "runs/a", "runs/$b$", "--metric", "loss")
    assert "Wrote compare_2.png." in rows and "train training/loss" not in rows
    assert Path("compare.png").read_bytes() == before


def test_compare_tells_apart_functions_that_differ_only_in_a_constant(capsys):
    def with_factor(factor):
        return tl.Serial(tl.Dense(4), tl.Fn("Scale", lambda x: factor * x))

    for name, factor in zip("abc", (1, 2, 1), strict=True):
        train(name, model=with_factor(factor))
    rows = compared(capsys, "a", "b", "c")
    assert rows["model: what it computes"] == ["version 1", "version 2", "version 1"]
    assert "(no recorded difference)" in compared(capsys, "a", "c")
    train("d")
    assert compared(capsys, "a", "b", "d")["model: what it computes"][:2] == [
        "version 1",
        "version 2",
    ]


def test_compare_shows_what_is_frozen_where_the_weights_came_from_and_when_a_rate_drops(capsys):
    for name, part, drop, start in [("a", "0", 2, None), ("b", "1", 3, "a/model.pkl.gz")]:
        model = tl.freeze(tl.Serial(tl.Dense(4, use_bias=False), tl.Dense(4, use_bias=False)), part)
        for steps in (1, 4):  # A resume keeps what it knows of the start.
            train(
                name, model=model, steps=steps, init_checkpoint=start,
                lr_schedule=lambda step, drop=drop: 0.1 * (step < drop),
            )  # fmt: skip
    rows = compared(capsys, "a", "b")
    assert rows["frozen"] == ["('0/kernel')", "('1/kernel')"]
    assert rows["first weights"] == ["drawn", "model.pkl.gz"]
    assert rows["learning rate: mean"] == ["0.05", "0.075"]


def test_compare_reads_older_runs_and_gins_bindings(capsys):
    shutil.copytree(Path(__file__).parents[1] / "format_2/frozen_trunk", "old/run")
    gin.parse_config("Adam.b2 = 0.9")
    train("new/run", optimizer=optimizers.Adam)
    rows = compared(capsys, "old/run", "new/run")
    assert rows["Settings"] == [str(Path("old/run")), str(Path("new/run"))]
    assert rows["Adam.b2"] == ["-", "0.9"] and rows["step"] == ["2", "3"]
    assert "Adam.b2 = 0.9" in lines_of(Path("new/run/config.gin"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["a", "nowhere"], "There is no checkpoint at"),
        (["a", "weights.pkl.gz"], "holds weights but no run"),
        (["a", "--metric", "los"], "Choose from: loss, training/"),
        (["a", "-o", "a/config.gin"], "must end in"),
    ],
)
def test_bad_input_gets_one_line(arguments, message, capsys):
    train("a")
    checkpoints.load_model("a", model=models.MLP((8, 4)))[0].save_to_file("weights.pkl.gz")
    assert cli.main(["compare", *arguments]) == 1
    assert message in capsys.readouterr().err
