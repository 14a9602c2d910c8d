"""What `fit` reports and `predict` writes can be taken at its word."""

import gzip
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import trax_ring
from trax_ring import cli
from trax_ring.fitting import TrainedModel

RNG = np.random.default_rng(0)


@pytest.fixture(scope="module")
def stamped(tmp_path_factory):
    """A run on time stamps within ten minutes, beside names that each stand twice."""
    folder = tmp_path_factory.mktemp("private_place")
    frame = pd.DataFrame({"stamp": 1_720_000_000 + RNG.uniform(0, 600, 200).round(1)})
    frame = frame.assign(
        who=[f"Patient{i // 2}" for i in range(200)], y=frame.stamp > 1_720_000_300
    )
    frame.to_csv(folder / "table.csv", index=False)
    trax_ring.fit(folder / "table.csv", "y", folder / "run", epochs=10)
    return folder / "run", frame


def test_predictions_have_the_targets_type(stamped):
    run, frame = stamped
    found = trax_ring.predict(run, frame).prediction
    assert found.dtype == bool and (found == frame.y).mean() > 0.9


def test_an_export_agrees_with_predict_and_nothing_private_travels(stamped, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    run, frame = stamped
    path = tmp_path / "model.onnx"
    assert cli.main(["export", str(run), "-o", str(path)]) == 0
    model = TrainedModel(run)
    [found] = onnxruntime.InferenceSession(path).run(None, {"input": model.raw(frame)})
    np.testing.assert_allclose(found, model.predict(frame).iloc[:, 1:], atol=1e-5)
    for stored in (path.read_bytes(), gzip.decompress((run / "model.pkl.gz").read_bytes())):
        assert b"Patient" not in stored and b"private_place" not in stored


def test_kept_ids_are_exact_and_the_command_accounts_for_each_row(stamped, tmp_path, capsys):
    run, frame = stamped
    ids = [1_400_000_000_000_000_001 + i for i in range(3)]
    later = frame[:4].assign(order=pd.array([*ids, None], "Int64"), stamp=[*frame.stamp[:3], None])
    later.to_parquet(path := tmp_path / "later.parquet")
    assert cli.main(["predict", str(run), str(path), "-o", f"{path}.csv", "--keep=order"]) == 0
    assert pd.read_csv(f"{path}.csv", dtype=str).order[:3].tolist() == list(map(str, ids))
    assert "4 rows read, 4 used\n  1 used: 'stamp' is empty (row 4)" in capsys.readouterr().out
    trax_ring.predict(run, later)
    assert "'stamp' is empty" in capsys.readouterr().err


def test_a_random_walk_is_scored_on_its_latest_rows_too(tmp_path):
    walk = np.random.default_rng(3).normal(size=400).cumsum()
    frame = pd.DataFrame({"day": pd.date_range("2023", periods=400), "y": walk})
    scores = trax_ring.fit(frame, "y", tmp_path, epochs=30)
    column, latest = scores.latest
    assert column == "day" and latest["r2"] < 0.2 < 0.5 < scores["r2"]
    assert "latest rows by 'day'" in str(scores)
    assert "latest rows" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_a_run_of_format_2_gives_the_predictions_that_it_gave():
    folder = Path(__file__).parents[1] / "format_2" / "table"
    found, stored = (
        trax_ring.predict(folder, folder / "later.csv"),
        pd.read_csv(folder / "predictions.csv", dtype={"prediction": str}),
    )
    assert found.prediction.tolist() == stored.prediction.tolist()
    np.testing.assert_allclose(found.iloc[:, 1:], stored.iloc[:, 1:], atol=1e-6)
