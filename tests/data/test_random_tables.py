"""Known values in random mixes of separator, quoting, locale, dates, gaps and file type."""

import numpy as np
import pandas as pd

from tests.data import random_tables
from trax_ring import data
from trax_ring.data import inference_tables
from trax_ring.storage import delimited
from trax_ring.storage.ledger import Ledger
from trax_ring.storage.locales import Locale


def assert_holds(raw, slots, truth):
    own = {slot.column: (i, slot) for i, slot in reversed(list(enumerate(slots)))}
    assert own.keys() == set(truth) - {"y"}
    for name, (i, slot) in own.items():
        expected = truth[name]
        if slot.categories:
            assert set(slot.categories) == set(expected.dropna())
            expected = expected.map({x: i for i, x in enumerate(slot.categories)})
        np.testing.assert_allclose(raw[:, i], expected.to_numpy(float), 1e-12, err_msg=name)


def read_to_train(written):
    prepared = data.from_table(written.path, "y", held_out=0.0).prepared
    rows, ledger = prepared.training, prepared.ledgers["Data"]
    truth = written.truth.dropna(subset="y")
    assert_holds(rows.read(np.arange(len(rows))), prepared.coding.features.slots, truth)
    assert prepared.coding.target.labels[rows.targets.astype(int)].tolist() == truth.y.tolist()
    assert ledger.n_used == len(rows) == len(truth)
    assert ledger.n_read == len(written.truth) + written.n_other_rows


def read_to_predict(written):
    """For a model that saw the same values in a DataFrame."""
    typed = written.truth.assign(
        when=pd.to_datetime(written.truth.when, unit="D"),
        took=pd.to_timedelta(written.truth.took, "s"),
        y=["up", "down"] * (len(written.truth) // 2) + ["up"] * (len(written.truth) % 2),
    )
    coding = data.from_table(typed, "y", held_out=0.0).coding
    reader = inference_tables.Reader(written.path, coding, Locale(), {}, ledger := Ledger())
    raw = np.concatenate([rows.read(np.arange(len(rows))) for rows, _ in reader.chunks()])
    assert_holds(raw, coding.features.slots, written.truth)
    assert ledger.n_used == len(raw) and ledger.n_read == len(raw) + written.n_other_rows


def refusals(folder, seeds, read):
    found = {}
    for seed in seeds:
        try:
            read(random_tables.write(folder, seed))
        except ValueError as refusal:
            found[seed] = str(refusal)
        except AssertionError as error:
            raise AssertionError(f"Table {seed} is read wrongly.") from error
    return found


def test_training_reads_none_wrongly_and_nearly_all(tmp_path):
    assert len(refused := refusals(tmp_path, range(100), read_to_train)) <= 5, refused


def test_so_does_predicting_in_several_chunks(tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "_BLOCK", 1500)
    assert len(refused := refusals(tmp_path, range(100, 140), read_to_predict)) <= 2, refused
