"""A run gives the same answers whatever becomes of its base, or it is refused."""

import shutil

import huggingface_hub
import numpy as np
import pytest

import trax_ring
from tests.pretrained.tiny_models import copy_of, edit, expected, outputs
from trax_ring import layers as tl
from trax_ring import pretrained
from trax_ring.storage import pickles
from trax_ring.supervised import checkpoints


class Hub:
    """Stands in for the hub, which has one model with these commits."""

    def __init__(self, folder):
        self.folder, self.main, self.failures = folder, "first", []
        copy_of("gpt2", folder / "first")
        copy_of("gpt2", folder / "second", layer_norm_epsilon=1.0)

    def snapshot_download(self, name, revision, **options):
        if self.failures:
            raise self.failures.pop()
        return self.folder / (revision or self.main)


@pytest.fixture
def hub(tmp_path, monkeypatch):
    hub = Hub(tmp_path / "hub")
    monkeypatch.setattr(huggingface_hub, "snapshot_download", hub.snapshot_download)
    return hub


def test_a_run_on_text_stays_at_its_commit(hub, tmp_path):
    (notes := tmp_path / "notes.txt").write_text("abc def " * 9)
    run, options = tmp_path / "run", {"pretrained": "someone/model", "length": 8, "epochs": 1}
    trax_ring.fit(notes, output_dir=run, **options)
    hub.main = "second"
    assert "'someone/model@first'" in (run / "fit.gin").read_text()
    assert pretrained.pinned("someone/model", run) == "someone/model@first"
    assert pretrained.pinned("someone/model") == "someone/model@second"

    # A gin file of the user's own may name no commit.
    contents = checkpoints.read(run)
    contents["gin_config"] = contents["gin_config"].replace("@first", "")
    pickles.dump(contents, run / "model.pkl.gz")
    for model in (pretrained.load(run), checkpoints.load_model(run)[0]):
        assert tl.find(model, "final_norm")._epsilon == 1e-5


def test_a_download_that_breaks_off_says_to_try_again(hub):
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
    with pytest.raises(FileNotFoundError, match="is gone. Put that folder back, or a link"):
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
