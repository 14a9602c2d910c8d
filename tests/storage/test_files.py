import errno
import os
import signal
import sys
from pathlib import Path

import filelock
import pytest

from tests import processes
from trax_ring.storage import files

WRITE = """
import pathlib, sys, time
from trax_ring.storage import files
with files.writing([pathlib.Path(sys.argv[1])], force=True) as [partial]:
    partial.write_text("half")
    print("begun", flush=True)
    time.sleep(60)
"""


def test_two_writers_at_once_each_write_a_whole_file(tmp_path):
    path = tmp_path / "out.txt"
    with files.atomic_path(path) as first:
        first.write_text("first")
        with files.atomic_path(path) as second:
            second.write_text("the second")
        assert path.read_text() == "the second"
    assert path.read_text() == "first"
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGKILL"])
def test_a_second_command_is_refused_and_a_signal_leaves_the_earlier_file(tmp_path, name):
    path = tmp_path / "out.txt"
    path.write_text("earlier")
    with processes.started("-c", WRITE, path) as process:
        processes.read_until(process, "begun")
        with pytest.raises(OSError, match="Another command"), files.writing([path], force=True):
            pass
        process.send_signal(getattr(signal, name))
        assert process.wait()
    assert path.read_text() == "earlier"
    assert len(list(tmp_path.iterdir())) == 1 + (name == "SIGKILL")
    with files.writing([path], force=True) as [partial]:
        partial.touch()
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("left", [[], ["lock"], ["new"], ["lock", "new"]], ids=str)
def test_what_a_kill_left_at_any_moment_is_cleared(tmp_path, left):
    path = tmp_path / "out.txt"
    with files.scratch_for(path) as partial:
        scratch = partial.parents[1]
    scratch.mkdir()
    for name in left:
        (scratch / name).mkdir() if name == "new" else (scratch / name).touch()
    with files.writing([path]) as [partial]:
        partial.touch()
    assert list(tmp_path.iterdir()) == [path]


def test_a_writer_that_is_taken_for_abandoned_as_it_starts_goes_on(tmp_path, monkeypatch):
    path = tmp_path / "out.txt"

    def overtaken(*arguments, **options):
        monkeypatch.undo()
        with files.atomic_path(path) as second:
            second.write_text("second")
        assert list(tmp_path.iterdir()) == [path]
        raise FileNotFoundError

    monkeypatch.setattr(filelock.FileLock, "acquire", overtaken)
    with files.atomic_path(path) as first:
        assert first.parents[1].stat().st_mode & 0o777 == 0o700
        first.write_text("first")
    assert (path.read_text(), list(tmp_path.iterdir())) == ("first", [path])


def test_a_file_that_appears_during_the_work_stays(tmp_path):
    path = tmp_path / "out.txt"
    with pytest.raises(FileExistsError), files.writing([path]) as [partial]:
        partial.write_text("ours")
        path.write_text("theirs")
    assert path.read_text() == "theirs"


def test_a_replaced_file_stays_private_and_a_link_is_not_followed(tmp_path):
    private, link = tmp_path / "private", tmp_path / "link"
    private.touch(0o600)
    link.symlink_to(private)
    for path in (private, link):
        with files.atomic_path(path) as partial:
            partial.write_text(path.name)
    assert (private.read_text(), link.read_text()) == ("private", "link")
    assert private.stat().st_mode & 0o777 == 0o600


def test_any_name_that_the_system_allows_can_be_written(tmp_path):
    path = tmp_path / "new" / ("[*]" + "x" * (os.pathconf(tmp_path, "PC_NAME_MAX") - 3))
    with files.atomic_path(path) as partial:
        partial.touch()
    assert list(tmp_path.rglob("*")) == [path.parent, path]


def test_on_windows_the_scratch_folder_has_no_rights_of_its_own(tmp_path, monkeypatch):
    (tmp_path / "plain").mkdir()
    monkeypatch.setattr(sys, "platform", "win32")
    with files.scratch_for(tmp_path / "out.txt") as partial:
        assert partial.parents[1].stat().st_mode == (tmp_path / "plain").stat().st_mode


def test_a_result_that_cannot_replace_an_open_file_is_kept_and_named(tmp_path, monkeypatch):
    def replace(partial, place):
        if place.name == "open.csv":
            raise PermissionError(errno.EACCES, "Access is denied")
        return partial.rename(place)

    monkeypatch.setattr(Path, "replace", replace)
    before = {"open.csv": "old", "new1_open.csv": "mine"}
    for name, text in before.items():
        (tmp_path / name).write_text(text)
    with (
        pytest.raises(OSError, match=r"Access is denied.*the result is in .*new2_open\.csv"),
        files.writing([tmp_path / "open.csv", tmp_path / "plot.png"], force=True) as partials,
    ):
        for partial in partials:
            partial.write_text("new")
    after = {file.name: file.read_text() for file in tmp_path.iterdir()}
    assert after == before | {"new2_open.csv": "new", "plot.png": "new"}
