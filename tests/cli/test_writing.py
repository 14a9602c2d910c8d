"""The rule for writing files, for every command. A new command fails here until it is listed."""

import io
import os
import shutil
import sys
from pathlib import Path
from typing import NamedTuple

import gin
import numpy as np
import pytest
from PIL import Image

from tests.cli.test_track import calls  # noqa: F401  (the fixture that stands in for the estimator)
from tests.fitting.files import customers
from tests.motion.formats import exports
from tests.motion.human import files as people
from trax_ring import cli, fitting, variational
from trax_ring.cli import demo
from trax_ring.interop import exporting
from trax_ring.motion import human, report, tracking
from trax_ring.supervised import configuration, trainer_lib
from trax_ring.train import curves


class Case(NamedTuple):
    line: str
    inputs: list[str]
    outputs: list[str]
    work: tuple[object, str]
    """The function that does the long part."""
    needs: str = "json"


A_RUNS_REPORTS = ("config.gin", "layers.txt", "metrics.jsonl", "learning_curve.png")
A_TRIALS_FILES = "angles.csv angles.mot strides.csv repetitions.csv calibration.json report.html"
CASES = {
    "fit": Case(
        "fit table.csv --target stays --epochs 1 -o out",
        ["table.csv"],
        [f"out/{name}" for name in ("fit.gin", "held_out.csv", "report.html", *A_RUNS_REPORTS)],
        (trainer_lib, "train"),
    ),
    "predict": Case(
        "predict fitted table.csv -o out/stays.csv",
        ["table.csv", "fitted/model.pkl.gz"],
        ["out/stays.csv"],
        (fitting.TrainedModel, "outcome"),
    ),
    "track": Case(
        "track a.csv b.csv --weights run -o out/knee.csv --report out/knee.html",
        ["a.csv", "b.csv", "run/model.pkl.gz"],
        ["out/knee.csv", "out/knee.png", "out/knee.html"],
        (tracking, "track"),
    ),
    "gait": Case(
        "gait walk --weights run -o out",
        ["walk/shank_l.csv", "run/model.pkl.gz"],
        ["out/summary.csv", *(f"out/walk/{name}" for name in A_TRIALS_FILES.split())],
        (human, "track"),
    ),
    "inspect": Case(
        "inspect a.csv b.csv --plot out/samples.png",
        ["a.csv", "b.csv"],
        ["out/samples.png"],
        (report, "plot_samples"),
    ),
    "denoise": Case(
        "denoise in.png --mask mask.png -o out/clean.png",
        ["in.png", "mask.png"],
        ["out/clean.png"],
        (variational, "denoise"),
    ),
    "export": Case(
        "export run -o out/model.keras",
        ["run/model.pkl.gz"],
        ["out/model.keras"],
        (exporting, "export_model"),
        "keras",
    ),
    "demo": Case(
        "demo -o out",
        [],
        ["out/recording.npz", "out/angles.png", "out/report.html"],
        (demo, "_train"),
    ),
    "compare": Case(
        "compare run fitted -o out/curves.png",
        ["run/model.pkl.gz", "fitted/model.pkl.gz"],
        ["out/curves.png"],
        (curves, "draw"),
    ),
    "train": Case(
        "train --config_file mine.gin --output_dir out",
        ["mine.gin", "part.gin"],
        [f"out/{name}" for name in A_RUNS_REPORTS],
        (configuration, "run"),
    ),
}
A_RUNS_OWN = ("model.pkl.gz", ".lock", "events.out.tfevents")  # resumed, or named anew each time


def run(line, *more):
    gin.clear_config()
    return cli.main([*line.split(), *more])


def everything():
    return {str(p): p.is_file() and p.read_bytes() for p in Path().rglob("*")}


@pytest.fixture(scope="module")
def users_files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    for body, name in enumerate(["a.csv", "b.csv"]):
        exports.write(folder / name, exports.dot(np.arange(120), body))
    leg = human.walk(1).sensed(["thigh_l", "shank_l"])
    people.write(folder / "walk", leg.acc, leg.gyr, leg.segments)
    Image.new("L", (8, 8), 7).save(folder / "in.png")
    Image.fromarray(np.eye(8, dtype=bool)).save(folder / "mask.png")
    (folder / "part.gin").write_text("train.steps = 1\ntrain.n_devices = 1\n")
    (folder / "mine.gin").write_text("include 'mlp_digits.gin'\ninclude 'part.gin'\n")
    assert run(f"train --config_file {folder}/mine.gin --output_dir {folder}/run") == 0
    customers(40)[0][["income", "stays"]].to_csv(folder / "table.csv", index=False)
    assert run(f"fit {folder}/table.csv --target stays --epochs 1 -o {folder}/fitted") == 0
    return folder


@pytest.fixture(params=[name for name in cli._COMMANDS if name not in cli._WRITING_NOTHING])
def case(request, users_files, tmp_path, monkeypatch):
    def fill(_weights, *paths):
        for path in paths:
            path.write_text("→")

    pytest.importorskip(CASES[request.param].needs)
    if request.param == "track":
        request.getfixturevalue("calls")
    monkeypatch.chdir(shutil.copytree(users_files, tmp_path / "work"))
    monkeypatch.setattr(demo, "_train", lambda *_: None)  # the demo has a test of its own
    monkeypatch.setattr(demo, "_track", fill)
    return CASES[request.param]


def assert_refused(case, monkeypatch, capsys, cause, *flags):
    before = everything()
    with monkeypatch.context() as patch:
        patch.setattr(*case.work, lambda *_, **__: pytest.fail("The work began."))
        assert run(case.line, *flags) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line
    assert everything() == before


def test_an_existing_file_is_replaced_only_by_force(case, monkeypatch, capsys):
    for output in map(Path, case.outputs):
        output.parent.mkdir(parents=True, exist_ok=True)
        output.write_text("mine")
        assert_refused(case, monkeypatch, capsys, "--force")
        output.unlink()
    for name in (*case.outputs, "out/notes.txt"):
        Path(name).write_text("mine")
    before = everything()
    assert run(case.line, "--force") == 0
    changed = {name for name, data in everything().items() if data not in (False, before.get(name))}
    assert {n for n in changed if not Path(n).name.startswith(A_RUNS_OWN)} == set(case.outputs)


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_an_input_is_not_written_under_another_name_even_by_force(case, link, monkeypatch, capsys):
    Path("elsewhere").mkdir()
    Path("out").symlink_to("elsewhere")
    for source in case.inputs:
        for output in case.outputs:
            Path(output).parent.mkdir(exist_ok=True)
            link(Path(source).absolute(), output)
            assert_refused(case, monkeypatch, capsys, "overwrite the input", "--force")
            Path(output).unlink()


def test_a_place_that_cannot_be_written_is_refused_before_the_work(case, monkeypatch, capsys):
    Path("out").write_text("a file")
    assert_refused(case, monkeypatch, capsys, "not a folder", "--force")


def test_a_full_disk_leaves_no_part_of_a_file(case, fill_disk, capsys):
    fill_disk()
    assert run(case.line) == 1
    assert "No space left" in capsys.readouterr().err
    assert not [name for name in everything() if name in case.outputs or ".partial" in name]


@pytest.mark.parametrize("encoding", ["cp1252", "cp437", "ascii"])
def test_it_can_print_in_any_encoding(case, encoding, monkeypatch):
    printed = io.TextIOWrapper(io.BytesIO(), encoding, write_through=True)
    monkeypatch.setattr(sys, "stdout", printed)
    with pytest.raises(SystemExit, match="0"):
        run(case.line, "--help")
    assert run(case.line.replace("-o out", "-o 膝").replace("dir out", "dir 膝")) == 0
    assert (b"a -> b" in printed.buffer.getvalue()) == case.line.startswith("track")
