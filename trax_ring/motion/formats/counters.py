"""Counts that start again from zero, and what the skips of a packet counter mean."""

import numpy as np

from trax_ring.support import pieces

DISORDER = 10  # samples by which a packet may arrive out of turn

_REGISTERS = (2**8, 2**16, 2**24, 2**32)
_RANGES = sorted({*(2**bits for bits in range(6, 33)), *(10**digits for digits in range(2, 10))})
_LONGEST_BURST = 256  # lost packets, which may hide where a counter starts again
_N_COMPARED = 20_000  # skips


def wrap_of_stamps(raw: np.ndarray) -> float | None:
    """The size of the smallest register that holds these ticks, if they are whole numbers."""
    lowest, highest = pieces.extremes(raw)
    if lowest < 0 or (raw[: pieces.LENGTH] % 1 > 0).any():
        return None
    return next((float(size) for size in _REGISTERS if highest < size), None)


def wrap_of_counter(counts: np.ndarray) -> float | None:
    """A counter may also have a sign, other bits or decimal digits, if it falls by nearly all."""
    lowest, highest = pieces.extremes(counts)
    size = next((float(size) for size in _RANGES if highest - min(lowest, 0) < size), np.inf)
    falls = pieces.extremes(pieces.steps(counts))[0] < -size / 2
    return size if falls and highest - lowest > 0.9 * size else wrap_of_stamps(counts)


def unwrapped(ticks: np.ndarray, size: float | None) -> np.ndarray:
    """The ticks as they would run on, if they did not start again after `size`."""
    if not size:
        return ticks
    fall = 0.9 * size
    if np.ptp(pieces.extremes(ticks)) > fall:
        fall = max(min(fall, size - _LONGEST_BURST), DISORDER)
    late = size - DISORDER if fall == DISORDER else 0.9 * size  # a packet from before it came after

    def turns(steps: np.ndarray) -> np.ndarray:
        return size * ((steps < -fall).astype(int) - (steps > late))

    added = pieces.mapped(turns, pieces.steps(ticks))
    if pieces.extremes(added)[1] <= 0:
        return ticks
    return pieces.mapped(np.add, ticks, pieces.summed(0, added))


def unit_step(counts: np.ndarray) -> float:
    """By how much a rising counter goes up where nothing is lost."""
    steps = np.diff(counts[: pieces.LENGTH])
    least = np.quantile(steps, 0.1, method="lower")
    # One that counts ticks of a clock does not skip by whole steps.
    return float(steps[np.abs(steps - least) < 0.55 * least].mean())


def places(counts: np.ndarray, rows: np.ndarray) -> np.ndarray | None:
    """The numbers of these rows if the lost ones are counted too; None if it counts no rows."""
    steps = pieces.steps(unwrapped(pieces.taken(counts, rows), wrap_of_counter(counts)))
    if np.mean(steps[: pieces.LENGTH] == 1) < 0.5:
        return None
    return pieces.summed(0, pieces.mapped(lambda part: np.fmax(part, 1), steps))


def counts_other_packets(counts: np.ndarray, samples: np.ndarray, rows: np.ndarray) -> bool:
    """Whether a counter skips all the time, in motion that would show a loss and does not."""
    steps = pieces.steps(pieces.taken(counts, rows))
    if not np.mean(steps[: pieces.LENGTH] > np.nanmin(np.abs(steps[: pieces.LENGTH]))) > 0.1:
        return False
    shown, due, _ = _contrasts(steps, samples, rows)
    return due > 0.15 and shown < due / 3


def shows_more_loss(
    places: np.ndarray, ticks: np.ndarray, samples: np.ndarray, rows: np.ndarray
) -> bool:
    """Whether the stamps keep their pace where the counter skips, and the motion skips too."""
    skips, steps = pieces.steps(places), pieces.steps(ticks)
    is_skip = pieces.mapped(lambda part: part > 1, skips)
    lowest, highest = pieces.extremes(steps)
    if not (is_skip.any() and highest < 1.5 * lowest):
        return False
    shown, due, chance = _contrasts(skips, samples, rows)
    return shown > due / 3 + chance


def _contrasts(
    steps: np.ndarray, samples: np.ndarray, rows: np.ndarray
) -> tuple[float, float, float]:
    """How much more the samples change over a longer step than over a shorter one beside it.

    Returns that from -1 to 1, what one lost sample would make it, and how far chance can move it.
    """
    is_edge = pieces.mapped(lambda a, b: (a != b) & (np.minimum(a, b) > 0), steps[1:], steps[:-1])
    at = np.flatnonzero(is_edge)
    at = at[:: len(at) // _N_COMPARED + 1]
    before, middle, after = (pieces.taken(samples, rows[at + i]) for i in range(3))
    first, second, both = (
        np.linalg.norm(a - b, axis=1)
        for a, b in ((middle, before), (after, middle), (after, before))
    )
    if not (is_usable := first + second > 0).any():
        return 0, 0, 1
    longer = np.sign(steps[at] - steps[at + 1]) * (first - second)
    longer, both, size = longer[is_usable], both[is_usable], (first + second)[is_usable]
    # Motion tells more than stillness, but a few impacts must not decide.
    weights = np.minimum(size, np.quantile(size, 0.98))
    weights /= weights.sum()
    due = (both - size / 2) / (both + size / 2)
    return weights @ (longer / size), weights @ due, float(np.linalg.norm(weights))
