"""Ruff keeps patches, stack frames and other libraries' private names out of the source."""

import subprocess
import sys

import pytest

from tests.processes import ROOT

pytest.importorskip("ruff")


def ruff_check(*arguments, code=""):
    command = [sys.executable, "-m", "ruff", "check", "--no-cache", *arguments]
    return subprocess.run(command, input=code, cwd=ROOT, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("code", "rule"),
    [
        ("from unittest import mock", "TID251"),
        ("import sys\nsys.addaudithook(print)", "TID251"),
        ("import sys\nsys._getframe(1)", "TID251"),
        ("import inspect\ninspect.stack()", "TID251"),
        ("from inspect import getsource", "TID251"),
        ("from inspect import getclosurevars", "TID251"),
        ("import ast", "TID251"),
        ("import gin\ngin.config._CONFIG.clear()", "SLF001"),
        ("from jax._src import core", "TID251"),
        ("import keras.src.saving", "TID251"),
    ],
)
def test_a_ban_holds_everywhere_but_in_the_module_of_workarounds(code, rule):
    def report(file):
        arguments = "--output-format=json", f"--stdin-filename=trax_ring/interop/{file}"
        return ruff_check(*arguments, code=code).stdout

    assert rule in report("exporting.py")
    assert rule not in report("_workarounds.py")


def test_no_private_name_is_imported_from_another_library():
    """Ruff's rule for this is still a preview, so pyproject.toml cannot select it alone."""
    result = ruff_check("--preview", "--select=PLC2701", "trax_ring")
    assert result.returncode == 0, result.stdout
