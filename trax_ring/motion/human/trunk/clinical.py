"""The timed up-and-go and repeated sit-to-stands, recognised by the order of their parts."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import pandas as pd

from trax_ring.motion.formats.recording import runs

_COLUMNS = {"test": str, "number": int, "phase": str, "start_s": float, "end_s": float}
_Phases = list[tuple[str, float, float]]

_ABOUT_TURN = np.radians(120)  # The least that counts as turning back.
_TURN_TO_SIT = np.radians(90)  # The least. The rest of it may be done while sitting down.
_VEERING = np.radians(90)  # The most that all smaller turns come to.
_LONGEST_HALT = 5.0  # s without a step or a turn in an up-and-go.
_MOST_STEPS = 60  # Six metres in steps of 10 cm.
_LONGEST_REST = 5.0  # s between two movements of repeated sit-to-stands.
_FEWEST_STANDS = 3


def timed_tests(
    transitions: pd.DataFrame, turns: pd.DataFrame, strides: pd.DataFrame
) -> pd.DataFrame:
    """The clinical tests that the tables of a `Mobility` show, with a row for each phase.

    Returns:
      `test`, which is `timed_up_and_go` or `sit_to_stands`; its `number`, from 1; `phase`, of which
      the first is `total`; `start_s`, `end_s` and `duration_s`.
    """
    contacts = np.sort(strides.contact_s.dropna())
    tests = {
        "timed_up_and_go": _ups_and_goes(transitions, turns, contacts),
        "sit_to_stands": _sit_to_stands(transitions, contacts),
    }
    rows = [
        (test, number, *phase)
        for test, found in tests.items()
        for number, phases in enumerate(found, 1)
        for phase in [("total", phases[0][1], phases[-1][2]), *phases]
    ]
    table = pd.DataFrame(rows, columns=list(_COLUMNS)).astype(_COLUMNS)
    return table.assign(duration_s=table.end_s - table.start_s)


def _ups_and_goes(
    transitions: pd.DataFrame, turns: pd.DataFrame, contacts: np.ndarray
) -> Iterator[_Phases]:
    """Standing up, walking, turning back, walking, turning and sitting down, without a halt."""
    for up, down in pairwise(transitions.itertuples()):
        if (up.kind, down.kind) != ("sit_to_stand", "stand_to_sit"):
            continue
        steps = contacts[(contacts > up.start_s) & (contacts < down.end_s)]
        own = turns[(turns.start_s > up.start_s) & (turns.start_s < down.end_s)]
        if not 0 < len(steps) <= _MOST_STEPS or len(both := _two_turns(own, steps)) != 2:
            continue
        (out, back), (arrived, turned) = both[["start_s", "end_s"]].to_numpy()
        turning = [np.arange(*span) for span in both[["start_s", "end_s"]].to_numpy()]
        moments = np.sort(np.concatenate([[up.end_s, down.start_s], steps, *turning]))
        if (
            up.end_s < out
            and back < arrived < down.start_s + 1
            and steps[0] < out
            and np.diff(moments).max() < _LONGEST_HALT
        ):
            yield [
                ("stand_up", up.start_s, up.end_s),
                ("walk_out", up.end_s, out),
                ("turn", out, back),
                ("walk_back", back, arrived),
                ("turn_to_sit", arrived, min(turned, down.end_s)),
                ("sit_down", down.start_s, down.end_s),
            ]


def _two_turns(turns: pd.DataFrame, steps: np.ndarray) -> pd.DataFrame:
    """The large turns, if the first is back and the ways between them are straight."""
    # A turn may be made in parts, with hardly a step between them.
    between = steps.searchsorted(turns.start_s) - steps.searchsorted(turns.end_s.shift())
    parts = turns.groupby(np.cumsum((between > 1) | (np.sign(turns.angle_rad).diff() != 0)))
    whole = parts.agg({"start_s": "min", "end_s": "max", "angle_rad": "sum"})
    angles = whole.angle_rad.abs()
    is_large = angles > _TURN_TO_SIT
    is_course = angles[is_large][:1].sum() > _ABOUT_TURN and angles[~is_large].sum() < _VEERING
    return whole[is_large & is_course]


def _sit_to_stands(transitions: pd.DataFrame, contacts: np.ndarray) -> Iterator[_Phases]:
    """Standing up and sitting down in turn, without a walk or a rest between them."""
    starts, ends = transitions.start_s.to_numpy(), transitions.end_s.to_numpy()
    is_up = (transitions.kind == "sit_to_stand").to_numpy()
    follows = (is_up[1:] != is_up[:-1]) & (starts[1:] - ends[:-1] < _LONGEST_REST)
    follows &= contacts.searchsorted(starts[1:]) - contacts.searchsorted(ends[:-1]) < 2
    for first, last in runs(follows):
        rows = range(first + (not is_up[first]), last + 1)
        if is_up[rows].sum() >= _FEWEST_STANDS:
            yield [
                (f"{'stand_up' if is_up[i] else 'sit_down'}_{k // 2 + 1}", starts[i], ends[i])
                for k, i in enumerate(rows)
            ]
