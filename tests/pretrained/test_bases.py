"""A run gives the same answers whatever becomes of its base, or it is refused."""

import shutil

import numpy as np
import pytest

from tests.pretrained.tiny_models import Hub, copy_of, edit, expected, outputs
from trax_ring import layers as tl
from trax_ring import pretrained
from trax_ring.core import bases
from trax_ring.shapes import ShapeDtype
from trax_ring.storage import pickles
from trax_ring.supervised import checkpoints


def test_a_run_stays_at_its_commit_although_its_gin_file_names_none(tmp_path, monkeypatch):
    hub, file = Hub(tmp_path, monkeypatch), tmp_path / "model.pkl.gz"
    pretrained.load("someone/model").save_to_file(
        file, input_signature=ShapeDtype((1, 1), np.int32)
    )
    lines = ["train.model = @pretrained.load", "pretrained.load.name = 'someone/model'"]
    pickles.dump(checkpoints.read(file) | {"gin_config": "\n".join(lines)}, file)
    hub.main = "second"
    assert pretrained.pinned("someone/model") == "someone/model@second"
    assert pretrained.pinned("someone/model", tmp_path) == "someone/model@first"
    for model in (pretrained.load(file), checkpoints.load_model(file)[0]):
        assert bases.base_of(model).revision == "first"


def test_a_download_that_breaks_off_says_to_try_again(tmp_path, monkeypatch):
    hub = Hub(tmp_path, monkeypatch)
    hub.failures.append(type("RemoteProtocolError", (Exception,), {})("peer closed connection"))
    with pytest.raises(FileNotFoundError, match=r"peer closed connection.*try again"):
        pretrained.tokenizer("someone/model")
    assert pretrained.tokenizer("someone/model").encode("ab") == [3]


@pytest.fixture
def adapters(tmp_path):
    model = tl.lora(pretrained.load(copy_of("gpt2", tmp_path / "base")), "*/query", 2)
    model.save_to_file(tmp_path / "adapters.pkl.gz")
    return model, tmp_path / "adapters.pkl.gz", tmp_path / "base"


def test_an_edited_base_is_refused_until_the_change_is_undone(adapters, tmp_path):
    model, file, base = adapters
    edit(base / "config.json", n_head=4)
    for use in (
        lambda: pretrained.load(file),
        lambda: pretrained.save(model, tmp_path / "saved"),
        lambda: tl.lora(pretrained.load(base), "*/query", 2).init_from_file(file),
    ):
        with pytest.raises(ValueError, match=r"n_head in config\.json was 2, and is now 4\. Undo"):
            use()
    edit(base / "config.json", n_head=2, use_cache=False, resid_pdrop=0.5)
    assert str(pretrained.load(file)) == str(model)

    (base / "merges.txt").write_text("")
    with pytest.raises(ValueError, match=r"merges\.txt was a file with the checksum"):
        pretrained.tokenizer(file)


def test_a_base_that_was_moved_is_found_through_a_link(adapters, tmp_path):
    _, file, base = adapters
    shutil.move(base, tmp_path / "moved")
    with pytest.raises(FileNotFoundError, match=r"is gone\. Put that folder back, or a link"):
        pretrained.tokenizer(file)
    base.symlink_to(tmp_path / "moved")
    assert pretrained.tokenizer(file).encode("ab") == [3]


def test_an_early_run_keeps_the_padding_that_it_was_trained_with(tmp_path):
    base, file = copy_of("bert", tmp_path / "base", pad_token_id=2), tmp_path / "early.pkl.gz"
    (base / "vocab.txt").rename(tmp_path / "vocab.txt")  # so that the config decides, as it did
    model, tokens = pretrained.load(base), expected("bert")["inputs"]
    model.save_to_file(file)
    contents = checkpoints.read(file)
    del contents["base"]["facts"], contents["base"]["token_ids"]
    pickles.dump(contents, file)
    (tmp_path / "vocab.txt").rename(base / "vocab.txt")

    assert pretrained.tokenizer(file).pad_id == 2
    np.testing.assert_array_equal(outputs(pretrained.load(file), tokens), outputs(model, tokens))
    with pytest.raises(ValueError, match="transformers would not mask"):
        pretrained.save(pretrained.load(file), tmp_path / "saved")
