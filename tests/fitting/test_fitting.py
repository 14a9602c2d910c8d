"""`fit`, `evaluate` and `predict`, as a user runs them."""

import html.parser
import json
import shutil
import signal

import jax
import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import trax_ring
from tests.fitting.files import customers, stripes
from trax_ring import cli, data, optimizers
from trax_ring import layers as tl
from trax_ring.fitting import TrainedModel, training
from trax_ring.storage import delimited
from trax_ring.supervised import checkpoints, trainer_lib

FORMULA, SCRIPT = "=1+cmd()", "<script>$x^$</script>"
FRAME, _ = customers(200)
FRAME = FRAME.replace({"stays": {"yes": FORMULA, "no": SCRIPT}, "plan": {"plus": "<b>plus"}})
NEW, NEW_SPENT = customers(60, seed=1)
NEW = NEW.replace({"stays": {"yes": FORMULA, "no": SCRIPT}, "plan": {"plus": "<b>plus"}})


def command(*words):
    return cli.main(list(map(str, words)))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fit")
    FRAME.to_csv(folder / "table.csv", index=False)
    assert (
        command("fit", folder / "table.csv", "--target=Stays", "-o", folder / "run", "--epochs=15")
        == 0
    )
    return folder / "run"


@pytest.fixture(scope="module")
def model(run):
    return TrainedModel(run)


@pytest.fixture(scope="module")
def of_numbers(tmp_path_factory):
    frame, spent = customers(200)
    folder = tmp_path_factory.mktemp("numbers")
    trax_ring.fit(frame.drop(columns="stays").assign(spent=spent), "spent", folder, epochs=15)
    return folder


@pytest.fixture(scope="module")
def of_images(tmp_path_factory):
    folder = tmp_path_factory.mktemp("images")
    assert (
        trax_ring.fit(stripes(folder / "old", 20), None, folder / "run", epochs=8)["accuracy"] == 1
    )
    stripes(folder / "new", 3, seed=1)
    return folder / "run"


def test_the_scores_are_those_of_scikit_learn_and_beat_the_baseline(model):
    scores, found = model.evaluate(NEW), model.predict(NEW)
    of_formula = found[f"probability_{FORMULA}"]
    assert dict(scores) == pytest.approx(
        {
            "accuracy": metrics.accuracy_score(NEW.stays, found.prediction),
            "balanced_accuracy": metrics.balanced_accuracy_score(NEW.stays, found.prediction),
            "log_loss": metrics.log_loss(NEW.stays == FORMULA, of_formula.astype(float)),
            "auc": metrics.roc_auc_score(NEW.stays == FORMULA, of_formula),
        },
        rel=1e-4,
    )
    assert scores.baseline["accuracy"] == (NEW.stays == FRAME.stays.mode()[0]).mean()
    assert scores["accuracy"] > 0.8


def test_numbers_come_back_in_their_own_units(of_numbers):
    new = customers(60, seed=1)[0].assign(spent=NEW_SPENT)
    predicted = trax_ring.predict(of_numbers, new).prediction
    scores = trax_ring.evaluate(of_numbers, new)
    assert scores["r2"] == pytest.approx(metrics.r2_score(NEW_SPENT, predicted))
    assert scores["r2"] > 0.75 and abs(scores.baseline["r2"]) < 0.1
    assert "Residuals" in (of_numbers / "report.html").read_text(encoding="utf-8")


def test_predict_needs_only_the_checkpoint_streams_and_matches_columns_by_name(
    run, model, tmp_path, monkeypatch
):
    shutil.copy(run / "model.pkl.gz", tmp_path)
    monkeypatch.setattr(delimited, "_BLOCK", 500)
    new = NEW.drop(columns="stays").assign(note="@note").iloc[:, ::-1].rename(columns=str.upper)
    new.to_csv(tmp_path / "new.csv", sep=";", decimal=",", index=False)
    line = "predict", tmp_path, tmp_path / "new.csv", "-o", tmp_path / "out.csv"
    assert command(*line, "--keep=id", "--keep=note") == 0
    written, expected = pd.read_csv(tmp_path / "out.csv"), model.predict(NEW)
    assert written.ID.tolist() == NEW.id.tolist() and set(written.NOTE) == {"'@note"}
    assert (
        written.prediction.tolist() == expected.prediction.replace(FORMULA, f"'{FORMULA}").tolist()
    )
    np.testing.assert_allclose(written.iloc[:, 3:], expected.iloc[:, 1:], atol=1e-6)


def test_the_unseen_works_and_the_missing_is_named(run, model, tmp_path, capsys):
    odd = NEW.assign(plan="never seen", income=[np.nan, 1e30] * 30, joined=None).set_index("id")
    found = trax_ring.predict(run, odd, columns={"plan": "category", "joined": "date"})
    assert found.index.equals(odd.index)
    np.testing.assert_allclose(found.iloc[:, 1:].sum(axis=1), 1, atol=1e-6)
    assert model.evaluate(NEW.assign(stays="maybe"))["accuracy"] == 0
    NEW.drop(columns="income").to_csv(tmp_path / "new.csv")
    assert command("predict", run, tmp_path / "new.csv", "-o", tmp_path / "out.csv") == 1
    assert "no column 'income'" in capsys.readouterr().err
    assert not (tmp_path / "out.csv").exists()


def test_the_page_stands_alone_and_users_text_stays_text(run):
    class Page(html.parser.HTMLParser):
        def handle_starttag(self, tag, attributes):
            tags.add(tag)
            assert all(v.startswith("data:") for k, v in attributes if k in ("src", "href"))

        def handle_data(self, text):
            texts.add(text)

    tags, texts = set(), set()
    Page().feed((run / "report.html").read_text(encoding="utf-8"))
    assert not tags & {"script", "b"} and {SCRIPT, "baseline", "The worst examples"} <= texts


def test_the_held_out_file_names_rows_that_training_never_saw(run):
    listed = pd.read_csv(run / "held_out.csv")
    assert listed.truth.str.lstrip("'").tolist() == FRAME.stays[listed.line - 2].tolist()
    assert len(listed) == 40 and sum(checkpoints.coding_of(run).target.counts) == 144


def test_the_gin_file_trains_the_same_model(run, tmp_path):
    assert command("train", "--config_file", run / "fit.gin", "--output_dir", tmp_path) == 0
    np.testing.assert_equal(
        *(checkpoints.read(folder)["flat_weights"] for folder in (run, tmp_path))
    )


def test_an_interrupted_fit_reports_nothing_and_resumes_to_the_same_model(
    run, tmp_path, monkeypatch, capsys
):
    line = "fit", run.parent / "table.csv", "--target=stays", "-o", tmp_path, "--epochs=15"
    with monkeypatch.context() as patch:
        patch.setattr(training._EpochLines, "log", lambda *_: signal.raise_signal(signal.SIGTERM))
        assert command(*line) == 130
    assert not (tmp_path / "report.html").exists()
    for use in (
        ("predict", tmp_path, run.parent / "table.csv", "-o", tmp_path / "out.csv"),
        ("evaluate", tmp_path, run.parent / "table.csv"),
        ("export", tmp_path, "-o", tmp_path / "model.onnx"),
    ):
        assert command(*use) == 1
        assert "unfinished fit" in (said := capsys.readouterr().err) and "same fit again" in said
    assert command(*line) == 0
    np.testing.assert_equal(
        *(checkpoints.read(folder)["flat_weights"] for folder in (run, tmp_path))
    )
    assert len(trax_ring.predict(tmp_path, NEW)) == len(NEW)


def test_images(of_images, capsys):
    found = trax_ring.predict(of_images, of_images.parent / "new")
    assert found.prediction.tolist() == [name.split("/")[0] for name in found.file]
    assert command("evaluate", of_images, of_images.parent / "new") == 0
    assert "6 examples" in capsys.readouterr().out
    with pytest.raises(ValueError, match="trained on images"):
        trax_ring.predict(of_images, NEW)


@pytest.mark.parametrize("form", ["onnx", "keras"])
@pytest.mark.parametrize("kind", ["run", "of_numbers", "of_images"])
def test_an_export_gives_the_numbers_of_predict(request, tmp_path, kind, form):
    library = pytest.importorskip({"onnx": "onnxruntime", "keras": "keras"}[form])
    folder, path = request.getfixturevalue(kind), tmp_path / f"model.{form}"
    new = (
        folder.parent / "new"
        if kind == "of_images"
        else NEW.assign(plan=["unseen", "basic", "größer"] * 20)
    )
    assert command("export", folder, "-o", path) == 0
    model = TrainedModel(folder)
    if form == "onnx":
        session = library.InferenceSession(path)
        [found] = session.run(None, {"input": model.raw(new)})
        stored = json.loads(session.get_modelmeta().custom_metadata_map["coding.json"])
        assert stored["target"]["name"] == model.coding.target.name
    else:
        found = library.saving.load_model(path)(model.raw(new))
    np.testing.assert_allclose(found, model.predict(new).select_dtypes("number"), 1e-4, 1e-5)


def test_a_model_of_ones_own_predicts_from_its_folder_or_when_given_again(tmp_path):
    x = np.linspace(-1, 1, 20)[:, None]
    inputs = data.from_arrays(x, np.where(x[:, 0] > 0, "up", "down"), 8)
    options = {"inputs": inputs, "optimizer": optimizers.SGD(1.0), "steps": 2, "n_devices": 1}
    plain = tl.Serial(tl.Dense(1), tl.Sigmoid())
    trainer_lib.train(tmp_path / "a", plain, tl.BinaryCrossEntropyLoss, **options)
    found = trax_ring.predict(tmp_path / "a", x).probability_up
    np.testing.assert_allclose(found, plain(np.float32(x))[:, 0], atol=1e-6)

    def own():
        return tl.Serial(tl.Dense(2), tl.Fn("Twice", lambda x: 2 * x))

    trainer_lib.train(tmp_path / "b", trained := own(), **options)
    with pytest.raises(ValueError, match="model="):
        trax_ring.predict(tmp_path / "b", x)
    found = trax_ring.predict(tmp_path / "b", x, model=own()).iloc[:, 1:]
    np.testing.assert_allclose(found, jax.nn.softmax(trained(np.float32(x))), atol=1e-6)
