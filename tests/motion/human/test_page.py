"""The gait report, as a clinician reads it and, where Chromium is installed, as it runs."""

import html
import json
import os
import re
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from trax_ring.motion import human
from trax_ring.motion.human.findings import Finding
from trax_ring.motion.human.page import charts, walking
from trax_ring.motion.human.page.measures import Estimate, Measure, Visit

MARKUP = "<b>Ann & 'Bo'</b> {{ 1 }}"


@pytest.fixture
def page_of(tmp_path):
    def write(result, **options):
        human.write_report(tmp_path / "report.html", result, **options)
        return (tmp_path / "report.html").read_text(encoding="utf-8")

    return write


@pytest.fixture(scope="module")
def feet(result):
    shown = {side: result.orientations[side] for side in ("foot_l", "foot_r")}
    return replace(result, angles={}, orientations=shown, sensors=tuple(shown), findings=())


@pytest.fixture(scope="module")
def back(feet):
    """What a sensor on the lower back gives without the person's height."""
    unknown = dict.fromkeys(["toe_off_s", "stance_share", "length_m", "speed_m_s"], np.nan)
    return replace(
        feet,
        strides=feet.strides.assign(**unknown),
        orientations={},
        sensors=("lumbar",),
        findings=(Finding("no height", figures=("speed_m_s",)),),
    )


def text_of(page):
    """What is seen without unfolding anything."""
    page = re.sub(r"<(style|script|details)\b.*?</\1>", "", page, flags=re.DOTALL)
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", page)).split())


def sections_of(page):
    """Each heading's text → the text below it."""
    parts = (part.split("</h2>") for part in page.split("<h2>")[1:])
    return {text_of(heading): text_of(body) for heading, body in parts}


def test_the_page_stands_alone_and_keeps_names_as_text(page_of, result):
    texts = {"title": MARKUP, "baseline_title": MARKUP, "assumptions": [MARKUP]}
    page = page_of(result, baseline=result, warnings=[MARKUP], **texts)
    assert "<b>Ann" not in page and f"Baseline ({MARKUP})" in text_of(page)
    assert not re.search(r"https?:|src=|href=|url\(", page)
    assert len(json.loads(re.search(r"const movement = (.*);", page)[1])["frames"]) > 200


def test_it_speaks_to_a_clinician_and_folds_the_rest_away(page_of, result):
    flagged = replace(
        result, findings=(Finding("forward weak", ("thigh_l",), {}, ("knee_flexion_l",)),)
    )
    page = page_of(flagged, assumptions=["foot_l starts at +0.000 s."], warnings=["Use --rate."])
    assert "+0.000 s" in page and "Use --rate." in page and "with 1 warning" in page
    assert not re.search(r"_|--|\w=|\bnan\b|None|0\.000", text_of(page))
    assert "not a diagnosis" in page


def test_the_first_figures_say_how_sure_they_are(page_of, feet):
    value, margin, count = feet.figures.loc["speed_m_s"]
    heading, text = next(iter(sections_of(page_of(feet)).items()))
    assert heading == "Walking"
    assert text.startswith(
        f"{feet.strides.used.sum()} of {len(feet.strides)} strides used. Speed m/s {value:.2f} "
        f"95% interval {value - margin:.2f} to {value + margin:.2f} From {count:.0f} strides"
    )


def test_a_warning_stands_at_its_figure_and_nowhere_else(page_of, result):
    findings = (
        Finding("feet disagree", (), {"percent": 9}, ("length_m_l",)),
        Finding("restless standing", figures=("knee_flexion_r",)),
        Finding("no standing", figures=("neck_flexion",)),
    )
    page = page_of(replace(result, findings=findings))
    sections = sections_of(page)
    places = [[name for name in sections if f.statement in sections[name]] for f in findings]
    assert places == [["Walking"], ["Joint angles over the gait cycle"], ["About the measurement"]]
    assert page.count('<sup class="flag"') == 2
    assert re.search(r"Stride length \(m\) [\d.]+ a ", sections["Walking"])


def test_sections_with_nothing_to_say_are_absent(page_of, feet, back):
    assert [*sections_of(page_of(feet))] == ["Walking", "Stride by stride", "About the measurement"]
    text = text_of(page_of(back))
    assert not re.search("Stride length|Stance|Double support|Swing", text)
    assert "Speed m/s – a Not measured" in text and "a The person's height is not known" in text
    page = page_of(replace(feet, strides=feet.strides[:0]))
    assert not sections_of(page) and "No walking" in page


def test_a_missing_variability_is_explained_beside_the_figures(page_of, feet):
    finding = Finding("no steady strides", figures=("speed_m_s",))
    short = replace(feet, strides=feet.strides.assign(kind="starting"), findings=(finding,))
    sections = sections_of(page_of(short))
    assert finding.statement in sections["Walking"] and "variability (%)" not in sections["Walking"]
    assert "Used, though not steady" in sections["Stride by stride"]


@given(st.integers(0, 2**32 - 1), st.sampled_from([1, 9, 30]))
def test_every_stride_is_counted_once_with_its_reason(feet, seed, count):
    rng = np.random.default_rng(seed)
    strides = feet.strides.sample(count, replace=True, random_state=rng, ignore_index=True)
    doubts = rng.choice(["", "", "gap", "unheard_of"], count)
    strides = strides.assign(
        doubt=doubts,
        quality=np.where(doubts == "", "measured", "doubtful"),
        activity=rng.choice(["walking", "running", "stairs"], count),
        length_m=strides.length_m.where(doubts == ""),
    )
    [account] = walking.accounts([Visit(replace(feet, strides=strides), "")])
    counts = pd.DataFrame({lane.label: lane.counts for lane in account.lanes}, account.sides).T
    assert dict(counts.sum()) == dict(strides.side.value_counts())
    assert counts.filter(regex="^Used", axis=0).sum().sum() == strides.used.sum()
    assert "unheard" not in " ".join(counts.index)


def test_each_reason_has_its_counts_left_and_right(page_of, feet):
    strides = feet.strides.copy()
    lost = strides.index[strides.used & (strides.side == "r")][:2]
    strides.loc[lost, ["used", "quality", "doubt", "length_m"]] = False, "doubtful", "gap", np.nan
    text = sections_of(page_of(replace(feet, strides=strides)))["Stride by stride"]
    starting = strides.side[strides.kind == "starting"].value_counts()
    assert "Left out: signal lost 0 2" in text
    assert f"Left out: starting {starting['l']} {starting['r']}" in text


@pytest.mark.parametrize(
    ("middle", "expected"),
    [
        (10, "Peak flexion Peak extension Range n Left 30 ± 0° 10 ± 0° 40 ± 0°"),
        (25, "Peak flexion Least flexion Range n Left 45 ± 0° 5 ± 0° 40 ± 0°"),
        (-25, "Least extension Peak extension Range n Left 5 ± 0° 45 ± 0° 40 ± 0°"),
    ],
)
def test_peaks_are_named_for_the_way_that_the_joint_goes(page_of, feet, middle, expected):
    hip = np.radians(middle + 20 * np.sin(2 * np.pi * feet.time / 1.1))
    assert expected in text_of(page_of(replace(feet, angles={"hip_flexion_l": hip})))


def test_an_exercise_has_its_repetitions_and_the_whole_recording_s_peaks(page_of, feet):
    knee = np.radians(80) * np.sin(np.pi * np.clip(feet.time / 2, 1, 4)) ** 2
    page = page_of(replace(feet, strides=feet.strides[:0], angles={"knee_flexion_r": knee}))
    sections = sections_of(page)
    assert "Counted on right knee flexion" in sections["3 repetitions"]
    assert "Right 80° 0° 80°" in sections["Joint angles over time"]


def test_two_visits_have_their_change_and_overlaid_curves(page_of, result):
    before = replace(
        result,
        strides=result.strides.assign(length_m=result.strides.length_m - 0.22),
        angles={"knee_flexion_l": result.angles["knee_flexion_l"] - np.radians(7)},
    )
    page = page_of(result, baseline=before)
    text = text_of(page)
    assert re.search(r"Speed m/s 0\.9\d → 1\.1\d Change \+0\.20 95% interval \+0\.\d\d to \+", text)
    assert re.search(r"Left knee flexion .*? Change \(°\) \+7 ", text)
    assert page.count('class="band before"') == 1 and "differ" not in text
    assert {"Stride by stride Baseline", "Stride by stride This visit"} <= {*sections_of(page)}


def test_visits_that_differ_in_activity_or_sensors_say_so(page_of, feet, back):
    jog = replace(feet, strides=feet.strides.assign(activity="running"))
    text = text_of(page_of(back, baseline=jog))
    assert "of running at baseline and of walking in this visit" in text
    assert "The sensors differ" in text
    idle = replace(feet, strides=feet.strides[:0])
    assert "This visit: No walking was found." in text_of(page_of(idle, baseline=feet))


def with_transitions(result, kinds, starts, **changes):
    sizes = {"rise_m": 0.35, "lean_rad": 0.5, "peak_speed_m_s": 0.6}
    table = pd.DataFrame({"kind": kinds, "start_s": starts, "end_s": np.add(starts, 1.0), **sizes})
    return replace(result, transitions=table, **changes)


def test_an_up_and_go_comes_first_with_its_phases(page_of, back):
    turns = pd.DataFrame(
        {"start_s": [5, 8.0], "end_s": [6.5, 9.5], "angle_rad": [np.pi, -np.pi], "peak_rad_s": 2.0}
    )
    tug = with_transitions(back, ["sit_to_stand", "stand_to_sit"], [1.5, 9.5], turns=turns)
    sections = sections_of(page_of(tug))
    assert next(iter(sections)) == "Timed tests"
    assert "Timed up-and-go 9.0 s Stand up 1.0 s Walk out 2.5 s" in sections["Timed tests"]
    assert "Angle (°) 180 " in sections["Turns"]
    assert "Change of height (cm) 35 n = 1" in sections["Standing up"]


def test_sit_to_stands_are_compared_only_with_as_many(page_of, back):
    def rises(count, pace):
        kinds, starts = ["sit_to_stand", "stand_to_sit"] * count, pace * np.arange(2 * count)
        return with_transitions(back, kinds, starts, strides=back.strides[:0])

    text = text_of(page_of(rises(5, 1.1), baseline=rises(5, 1.5)))
    assert "5 sit-to-stands s 14.5 → 10.9 Change −3.6" in text and "No walking" not in text
    assert "5 sit-to-stands s – → 10.9" in text_of(page_of(rises(5, 1.1), baseline=rises(4, 1.5)))


def test_a_change_s_interval_covers_the_true_change():
    rng, n_covered = np.random.default_rng(0), 0
    for _ in range(1000):
        samples = rng.normal(1, 0.05, 6), rng.normal(1.1, 0.1, 15)
        change = Measure("", "", 2, [Estimate.mean_of(sample) for sample in samples]).change
        n_covered += abs(change.value - 0.1) < change.margin
    assert 935 < n_covered < 980
    interval = stats.ttest_1samp(samples[0], 0).confidence_interval()
    assert 2 * Estimate.mean_of([*samples[0], np.nan]).margin == pytest.approx(np.ptp(interval))


@given(st.lists(st.floats(-200, 200), min_size=1, max_size=4), st.sampled_from([0.4, 20]))
def test_an_axis_takes_in_all_values_and_labels_them_apart(values, least_range):
    scale = charts.Scale.of(values, least_range)
    assert (np.abs(scale(values) - 50) < 50.001).all()
    assert len({label for _, label in scale.ticks()}) == len(scale.values)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("start", "first_day", "busy_hour"),
    [(pd.Timestamp("2026-03-02 09:00"), "Mon 2 Mar 2026", 10), (None, "Day 1", 1)],
)
def test_whole_days_stay_small_and_are_told_by_the_clock(
    page_of, feet, start, first_day, busy_hour
):
    count, seconds = 20_000, 2 * 86400
    times = 3601 + 86400 * (np.arange(count) >= count / 2) + np.arange(count) % 10_000 * 0.35
    strides = feet.strides.sample(count, replace=True, random_state=0, ignore_index=True).assign(
        **dict.fromkeys(["start_s", "toe_off_s"], times - 0.3),
        **dict.fromkeys(["end_s", "contact_s"], times),
        previous_contact_s=times - 0.7,
        length_m=np.random.default_rng(0).normal(1.2, 0.2, count),
        bout=1 + np.arange(count) // 50,
    )
    coverage = pd.DataFrame(1.0, range(seconds), ["recorded_s", "worn_s"])
    days = replace(
        feet, strides=strides, seconds=seconds, start_time=start, coverage=coverage, orientations={}
    )
    page = page_of(days)
    sections = sections_of(page)
    assert len(page) < 300_000 and "<script" not in page
    assert f"{first_day} 10,000 200 " in sections["Day by day"]
    assert "These are the 10 longest" in sections["400 bouts"]
    assert ("time of day is not known" in page) == (start is None)
    steps = re.search(r'aria-label="Steps".*? d="M(.*?)"', page, re.DOTALL)[1]
    x, y = np.array([point.split(",") for point in steps.split()], float).T
    assert x[y.argmin()] == pytest.approx(100 * busy_hour / 24, abs=0.01) and y.min() == 0


@pytest.mark.slow
def test_a_narrow_browser_fits_the_page_and_moves_the_figure(tmp_path, page_of, result):
    browser = shutil.which("chromium") or pytest.skip("Chromium is not installed")
    user = """<script type="module">
        const [figure, slider] = document.querySelectorAll("canvas, input");
        const before = figure.toDataURL();
        slider.value = 100;
        slider.dispatchEvent(new Event("input"));
        const fits = document.documentElement.scrollWidth <= innerWidth;
        document.title = `moved ${figure.toDataURL() !== before}, fits ${fits}`;
    </script>"""
    path = tmp_path / "used.html"
    path.write_text(page_of(result, baseline=result, title="W" * 80) + user, "utf-8")
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    flags += " --disable-component-update --disable-sync --window-size=500,800 --dump-dom"
    flags += " --no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [browser, *flags.split(), f"--user-data-dir={tmp_path / 'profile'}", path.as_uri()]
    shown = subprocess.run(command, capture_output=True, timeout=180, check=True).stdout.decode()
    assert "<title>moved true, fits true</title>" in shown
