import json

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy

from tests.pretrained import tiny_tokenizers
from tests.pretrained.tiny_models import TINY, copy_of, edit, outputs
from trax_ring import data, models, optimizers, pretrained, shapes
from trax_ring import layers as tl
from trax_ring.core import bases
from trax_ring.fitting import TrainedModel
from trax_ring.supervised import trainer_lib

TABLE = pd.DataFrame({"said": ["a b c", "d e f g h i j"] * 8, "mood": ["wet", "dry"] * 8})
TABLE["price"] = 250.25 + 3.5 * np.arange(16)


def config_in(folder, file="config.json"):
    return json.loads((folder / file).read_text())


def names_in(folder):
    return {path.name for path in folder.iterdir()}


def on_table(folder, target):
    """A model with one output, and its inputs."""
    base = copy_of("bert", folder / "base")
    options = {"tokenizer": pretrained.tokenizer(base), "length": 6}
    inputs = data.from_table(TABLE[["said", target]], target, 4, **options)
    return pretrained.load(base, n_classes=1), inputs


def as_if_trained(model, inputs):
    """Leaves with the model what a trainer would, without the time that compiling takes."""
    bases.note_training(model, bases.Training(inputs.coding.to_dict(), None))


def answers_of(folder):
    length = config_in(folder, "tokenizer_config.json")["model_max_length"]
    return outputs(pretrained.load(folder), pretrained.tokenizer(folder).batch(TABLE.said, length))


def test_classes_keep_their_names_and_probabilities(tmp_path):
    (model, inputs), run = on_table(tmp_path, "mood"), tmp_path / "run"
    options = {"optimizer": optimizers.SGD(0.1), "steps": 1, "n_devices": 1, "metrics": {}}
    trainer_lib.train(run, model, inputs=inputs, **options)
    opened = TrainedModel(run)
    # The last has no base, so its tokenizer comes from the run.
    for number, each in enumerate([model, pretrained.load(run), opened.layer]):
        pretrained.save(each, saved := tmp_path / str(number))
        assert pretrained.labels(saved) == ["dry", "wet"]
        assert config_in(saved)["problem_type"] == "single_label_classification"
    odds = np.exp(answers_of(saved))
    wanted = opened.predict(TABLE)["probability_wet"]
    np.testing.assert_allclose(odds[:, 1] / odds.sum(1), wanted, atol=1e-5)

    other = tl.replace(model, "head", tl.Dense(2))
    other.init(shapes.ShapeDtype((1, 2), np.int32))
    pretrained.save(other, tmp_path / "other")
    assert pretrained.labels(tmp_path / "other") == ["LABEL_0", "LABEL_1"]


def test_a_regression_is_saved_in_the_units_of_its_target(tmp_path):
    model, inputs = on_table(tmp_path, "price")
    as_if_trained(model, inputs)
    pretrained.save(model, saved := tmp_path / "saved")
    assert (config_in(saved)["problem_type"], pretrained.labels(saved)) == ("regression", ["price"])
    tokens = pretrained.tokenizer(tmp_path / "base").batch(TABLE.said, 6)
    wanted = inputs.coding.target.decode(outputs(model, tokens))
    np.testing.assert_allclose(answers_of(saved), wanted, rtol=1e-5)


def test_the_problem_type_comes_from_the_call_or_the_loss_or_the_base(tmp_path):
    base = copy_of("bert_classifier", tmp_path / "base", problem_type="regression")
    model, tokens = pretrained.load(base), np.ones((4, 3), np.int32)

    def saved_type(**options):
        pretrained.save(model, tmp_path / "saved", force=True, **options)
        return config_in(tmp_path / "saved")["problem_type"]

    assert saved_type() == "regression"
    inputs = data.Inputs(lambda _: [(tokens, np.ones((4, 3), np.float32))])
    trainer_lib.Trainer(model, tl.BinaryCrossEntropy(), optimizers.SGD(0.1), None, inputs).close()
    assert saved_type() == "multi_label_classification"
    with pytest.raises(ValueError, match=r"must be one of .*'regression'"):
        saved_type(problem_type="numbers")
    assert saved_type(problem_type="regression") == "regression"


def test_a_loss_is_known_by_what_it_takes_and_not_by_its_name(tmp_path):
    base = copy_of("bert_classifier", tmp_path / "base")
    inputs = data.Inputs(lambda _: [(np.ones((4, 3), np.int32), np.ones((4, 3), np.float32))])
    loss = tl.Serial(tl.Fn("L2Loss", lambda x: x), tl.BinaryCrossEntropy())
    trainer = trainer_lib.Trainer(
        pretrained.load(base), loss, optimizers.SGD(0.1), None, inputs, tmp_path / "run"
    )
    trainer.save_state()
    trainer.close()
    pretrained.save(pretrained.load(tmp_path / "run"), tmp_path / "saved")
    assert config_in(tmp_path / "saved")["problem_type"] == "multi_label_classification"


def test_a_classifier_that_goes_on_learning_from_ids_keeps_its_names(tmp_path):
    base = copy_of("bert_classifier", tmp_path / "base", id2label=dict(enumerate("xyz")))
    model, inputs = pretrained.load(base), data.from_arrays(np.ones((12, 2), int), [0, 1, 2] * 4)
    as_if_trained(model, inputs)
    pretrained.save(model, tmp_path / "saved")
    assert pretrained.labels(tmp_path / "saved") == ["x", "y", "z"]


@pytest.fixture
def taken(tmp_path):
    """A folder with another model in several forms, and with files of the user's."""
    folder = tiny_tokenizers.write(copy_of("gpt2", tmp_path / "taken"), tiny_tokenizers.BYTE_PAIRS)
    others = "model-00001-of-00002.safetensors", "pytorch_model.bin", "chat_template.jinja"
    for name in (*others, "adapter_config.json", "notes.txt", "mine.safetensors"):
        (folder / name).write_text("{}")
    return folder


def test_saving_over_another_model_leaves_one_model_and_the_users_files(taken, tmp_path):
    pretrained.save(pretrained.load(copy_of("bert", tmp_path / "bert")), taken, force=True)
    users = {"notes.txt", "mine.safetensors", "expected.npz"}
    assert names_in(taken) == {"config.json", "model.safetensors", "vocab.txt"} | users
    assert pretrained.tokenizer(taken).encode("ds") == [2, 8, 4, 3]


def test_nothing_is_removed_unless_the_new_weights_read_back(taken, tmp_path, monkeypatch):
    model = pretrained.load(copy_of("bert", tmp_path / "bert"))
    before = {name: (taken / name).read_bytes() for name in names_in(taken)}
    monkeypatch.setattr(safetensors.numpy, "save_file", lambda _, file, __: file.write_text("cut"))
    with pytest.raises(OSError, match="Cannot write"):
        pretrained.save(model, taken, force=True)
    assert {name: (taken / name).read_bytes() for name in names_in(taken)} == before


def test_a_model_without_a_tokenizer_keeps_its_users_but_not_another_models(tmp_path):
    model, folder = models.Llama(7, 8, 8, 1, 2), copy_of("bert", tmp_path / "folder")
    model.init(shapes.ShapeDtype((1, 2), np.int32))
    with pytest.raises(FileExistsError, match=r"another model's vocab\.txt.*Move them away"):
        pretrained.save(model, folder, force=True)
    (folder / "vocab.txt").rename(tmp_path / "vocab.txt")
    pretrained.save(model, folder, force=True)
    assert config_in(folder)["eos_token_id"] is None
    edit(folder / "tokenizer.json", version="1.0")
    pretrained.save(model, folder, force=True)
    assert config_in(folder, "tokenizer.json") == {"version": "1.0"}


def test_a_run_on_images_is_saved_with_its_own_preprocessing(tmp_path):
    from PIL import Image

    for i, pixels in enumerate(np.random.default_rng(0).integers(0, 256, (12, 8, 8, 3), np.uint8)):
        (folder := tmp_path / "images" / "ab"[i % 2]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(folder / f"{i}.png")
    inputs, model = data.from_images(folder.parent), pretrained.load(TINY / "resnet")
    as_if_trained(model, inputs)
    pretrained.save(model, tmp_path / "saved")
    found, features = (
        config_in(tmp_path / "saved", "preprocessor_config.json"),
        inputs.coding.features,
    )
    assert tuple(found["size"].values()) == tuple(features.raw_shape[:2])
    raw = pixels / 255
    np.testing.assert_allclose(
        (raw - found["image_mean"]) / found["image_std"], features.encode(raw), atol=1e-5
    )
    first = folder.parent / inputs.prepared.training.names[0]
    [expected] = inputs.training.take(np.array([0]))[0]
    [prepared] = pretrained.prepare_images(tmp_path / "saved", [first])
    np.testing.assert_allclose(prepared, expected, atol=1e-4)
