"""Jobs, loggers and callbacks name their files, and storage keeps other runs and users apart."""

import shutil
from pathlib import Path

import pytest

from tests.supervised import toys
from trax_ring.storage import run_folder
from trax_ring.train import callbacks, loggers


class Plotter(callbacks.Callback):
    output_files = ("mine.txt",)


@pytest.mark.parametrize(
    "writer", [{"callbacks": [Plotter]}, {"loggers": [loggers.JsonLines("mine.txt")]}]
)
def test_a_users_file_that_a_callback_or_logger_names_is_kept(writer, tmp_path):
    (tmp_path / "mine.txt").write_text("mine")
    with pytest.raises(FileExistsError, match=r"mine\.txt exists.*force=True"):
        toys.trainer(tmp_path, **writer)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["mine"]


def test_a_job_from_outside_the_package_owns_its_folder_once_it_has_saved(tmp_path):
    def reserve(state_file):
        run_folder.reserve(tmp_path, [state_file], ["scores.csv"], force=False)

    reserve("never_saved.pkl")
    reserve("search.pkl")
    for name in ("search.pkl", "scores.csv"):
        (tmp_path / name).touch()
    reserve("search.pkl")
    for other in (lambda: reserve("another.pkl"), lambda: run_folder.refuse_other_runs(tmp_path)):
        with pytest.raises(ValueError, match=r"search\.pkl belongs to a run"):
            other()


@pytest.mark.parametrize("job", ["em", "em_with_restarts", "policy_gradient"])
def test_the_folder_of_an_earlier_release_is_refused_to_another_job(job, tmp_path):
    folder = shutil.copytree(Path(__file__).parents[1] / "format_1" / job, tmp_path / "run")
    before = set(folder.rglob("*"))
    with pytest.raises(ValueError, match="To start afresh"):
        run_folder.reserve(folder, ["search.pkl"], (), force=True)
    assert set(folder.rglob("*")) == before
