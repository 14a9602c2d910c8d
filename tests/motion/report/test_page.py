"""The HTML report, as text and, where Chromium is installed, as it runs."""

import base64
import dataclasses
import json
import os
import re
import shutil
import subprocess

import numpy as np
import pytest

from trax_ring.motion import report
from trax_ring.motion.report import skeleton

HOSTILE = '</script><img src=x onerror="alert(1)"> $title'


def page_of(tmp_path, motion, *names, **options):
    report.write_report(tmp_path / "report.html", motion, *names, **options)
    return (tmp_path / "report.html").read_text("utf-8")


def data_of(page):
    return json.loads(re.search(r'type="application/json">(.*?)</script>', page)[1])


def unpack(packed):
    return np.frombuffer(base64.b64decode(packed["bytes"]), "<i2") * packed["scale"]


def test_the_page_holds_the_motion_and_needs_nothing_else(tmp_path, knee):
    motion = knee()
    page = page_of(tmp_path, motion)
    assert not re.search(r"https?:|\bsrc=|\bhref=|url\(|@import", page)
    data = data_of(page)
    np.testing.assert_allclose(
        unpack(data["poses"]["estimate"]), motion.quaternions.ravel(), atol=1e-4
    )
    angle = np.degrees(motion.joint_angles[:, 1])
    np.testing.assert_allclose(unpack(data["charts"][0]["angle"]), angle, atol=0.01)


def test_users_text_stays_text(tmp_path, knee):
    texts = {"warnings": [HOSTILE], "assumptions": [HOSTILE], "title": HOSTILE}
    page = page_of(tmp_path, knee(), [HOSTILE, "<!--"], **texts)
    assert "<img" not in page
    assert "<!--" not in page
    assert "Body 1 lacks samples" in page
    assert data_of(page)["names"] == [HOSTILE, "<!--"]


def test_a_long_recording_is_thinned_but_keeps_its_peak(tmp_path, knee, monkeypatch):
    monkeypatch.setattr("trax_ring.motion.report.page._MOST_VALUES", 3000)
    motion = knee(5000)
    motion.joint_angles[1234, 1] = np.radians(170)
    data = data_of(page_of(tmp_path, motion, truth=motion.quaternions))
    arrays = [unpack(packed) for packed in (data["poses"] | data["charts"][0]).values()]
    assert sum(map(len, arrays)) < 3100
    assert unpack(data["charts"][0]["angle"]).max() == pytest.approx(170, abs=0.01)


def test_sticks_run_across_the_hinge_with_or_without_lever_arms(knee):
    unknown = dataclasses.replace(knee(), lever_arms=np.full((2, 2, 3), np.nan))
    for motion in (knee(), unknown):
        directions = [bone["direction"] for bone in skeleton.bones(motion)]
        np.testing.assert_allclose(directions, [[1, 0, 0], [1, 0, 0]], atol=1e-4)


def test_sticks_follow_a_hinge_that_twists_about_their_length(knee):
    arms = np.array([np.full((2, 3), np.nan), [[0.01, 0.1, -0.03], [0.01, -0.2, -0.03]]])
    bones = skeleton.bones(dataclasses.replace(knee(), lever_arms=arms))
    assert [bone["direction"] for bone in bones] == [[0, 1, 0], [0, 1, 0]]


def test_the_slider_moves_the_figure_in_a_browser(tmp_path, knee):
    browser = shutil.which("chromium") or pytest.skip("Chromium is not installed")
    motion = knee()
    truth = motion.quaternions.copy()
    truth[90:110] = np.nan
    user = """<script type="module">
        const [figure, slider] = ["figure", "slider"].map((id) => document.getElementById(id));
        const before = figure.toDataURL();
        slider.value = 100;
        slider.dispatchEvent(new Event("input"));
        document.title = figure.toDataURL() === before ? "still" : "moved";
    </script></body>"""
    page = page_of(tmp_path, motion, [HOSTILE, "shank"], truth=truth).replace("</body>", user)
    (tmp_path / "used.html").write_text(page, "utf-8")
    flags = (
        "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
        "--disable-component-update --disable-sync --dump-dom"
    )
    as_root = ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    profile, address = f"--user-data-dir={tmp_path / 'profile'}", (tmp_path / "used.html").as_uri()
    command = [browser, *flags.split(), *as_root, profile, address]
    shown = subprocess.run(command, capture_output=True, timeout=180, check=True).stdout.decode()
    assert "<title>moved</title>" in shown
    assert ">2.00 s</output>" in shown
    assert f">angle {np.degrees(motion.joint_angles[100, 1]):.1f}°<" in shown
    assert ">truth unknown<" in shown
