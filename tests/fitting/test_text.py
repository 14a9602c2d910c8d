import numpy as np
import pandas as pd
import pytest

import trax_ring
from tests.pretrained.tiny_models import Hub, copy_of, outputs
from trax_ring import cli, data, pretrained
from trax_ring import layers as tl
from trax_ring.fitting import TrainedModel


def command(*words):
    return cli.main(list(map(str, words)))


@pytest.fixture(scope="module")
def classifier(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("text"), np.random.default_rng(0)
    moods = rng.choice(["good", "bad"], 200)
    texts = [" ".join(rng.choice(list(mood), rng.integers(3, 7))) for mood in moods]
    pd.DataFrame({"id": range(200), "Review": texts, "mood": moods}).to_csv(folder / "table.csv")
    base = copy_of("bert", folder / "base")
    options = "--target=mood", "--pretrained", base, "--epochs=2"
    assert command("fit", folder / "table.csv", *options, "-o", folder / "run") == 0
    return folder


def test_a_column_of_text_is_read_for_prediction_as_it_was_for_training(classifier):
    texts = ["g o o d", "", "b a d s " * 9]
    found = trax_ring.predict(classifier / "run", pd.DataFrame({"review": texts}))
    tokens = pretrained.tokenizer(classifier / "base").batch(texts, 8)
    odds = np.exp(outputs(pretrained.load(classifier / "run"), tokens))
    assert pretrained.labels(classifier / "run") == ["bad", "good"]
    np.testing.assert_allclose(found["probability_good"], odds[:, 1] / odds.sum(1), atol=1e-5)
    assert "text as read" in (classifier / "run/report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("form", ["onnx", "keras"])
@pytest.mark.filterwarnings("ignore")
def test_the_fine_tuned_classifier_is_exported_with_the_same_numbers(classifier, form):
    runtime = pytest.importorskip({"onnx": "onnxruntime", "keras": "keras"}[form])
    model, path = TrainedModel(classifier / "run"), classifier / f"model.{form}"
    assert command("export", classifier / "run", "-o", path) == 0
    raw = model.raw(classifier / "table.csv")
    if form == "onnx":
        (found,) = runtime.InferenceSession(path).run(None, {"input": raw})
    else:
        found = runtime.models.load_model(path).predict(raw, 200, verbose=0)
    np.testing.assert_allclose(
        found, model.predict(classifier / "table.csv").iloc[:, 1:], atol=1e-5
    )


def test_text_files_adapt_a_language_model(tmp_path, capsys, monkeypatch):
    (path := tmp_path / "notes.txt").write_text("abc def " * 60)
    hub, base = Hub(tmp_path / "hub", monkeypatch), "someone/model@first"
    options = {"pretrained": "someone/model", "length": 8, "epochs": 5}
    scores = trax_ring.fit(path, output_dir=tmp_path / "run", **options)
    hub.main = "second"
    assert repr(base) in (tmp_path / "run/fit.gin").read_text()
    assert scores["perplexity"] < scores.baseline["perplexity"]

    inputs = data.from_text(path, pretrained.tokenizer(base), 8, 99)
    tokens, *rest = next(inputs.eval_stream(1))
    loss = tl.WeightedCategoryCrossEntropy()((outputs(pretrained.load(base), tokens), *rest))
    np.testing.assert_allclose(scores.baseline["perplexity"], np.exp(loss), rtol=1e-4)
    assert command("evaluate", tmp_path / "run", path) == 0
    assert "420 tokens" in capsys.readouterr().out


def test_a_model_that_does_not_suit_the_data_is_explained(classifier, tmp_path, capsys):
    (tmp_path / "notes.txt").write_text("abc")
    table, gpt2 = classifier / "table.csv", copy_of("gpt2", tmp_path / "gpt2")
    for words, message in [
        ((tmp_path / "notes.txt", "--pretrained", classifier / "base"), "the next token"),
        ((tmp_path / "notes.txt",), "needs a language model"),
        ((table, "--target=mood", "--pretrained", gpt2), "takes a BERT"),
        ((table, "--target=mood", "--text=review"), "no effect without a pretrained"),
    ]:
        assert command("fit", *words, "-o", tmp_path / "run") == 1
        assert message in capsys.readouterr().err
