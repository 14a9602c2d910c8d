"""Following a person through hours or days, a piece at a time."""

from collections.abc import Sequence

import numpy as np

from trax_ring.motion.human import anatomy, mobility
from trax_ring.motion.human.findings import Finding
from trax_ring.motion.human.orienting import Samples, orient
from trax_ring.motion.human.trunk import NOTHING, Mobility
from trax_ring.support.pieces import release
from trax_ring.support.progress import progress_bar
from trax_ring.support.threads import in_order

LONGEST_WITH_ANGLES = 3 * 3600  # s


def follow(
    acc: np.ndarray,
    gyr: np.ndarray,
    rate: float,
    segments: Sequence[str],
    height: float | None,
    progress: bool,
) -> tuple[Mobility, tuple[str, ...], list[Finding]]:
    """The mobility, the sensors that it comes from, and what is wrong with their samples."""
    names = anatomy.checked_segments(segments)

    def work(piece: slice) -> tuple[Mobility, tuple[str, ...], tuple[Finding, ...]]:
        samples = Samples.checked(acc[piece], gyr[piece], rate, names)
        release(acc, gyr)
        if not (sensors := mobility.sensors_among(samples.segments)):
            return NOTHING, (), ()
        samples = samples.of(sensors)
        poses = orient(samples)
        found = mobility.in_piece(samples, poses.quaternions, piece.start / rate, height)
        return found, sensors, poses.findings

    pieces = mobility.pieces(len(acc), rate)
    done = progress_bar("Tracking", in_order(work, pieces), total=len(pieces), shown=progress)
    found, used, findings = zip(*done, strict=True)
    if not (sensors := tuple(s for s in anatomy.SEGMENTS if any(s in some for some in used))):
        raise ValueError(
            f"A recording of over {LONGEST_WITH_ANGLES / 3600:g} hours gives gait and no angles, "
            "so it needs samples from the lower back, the pelvis, a foot or a shank. For angles, "
            "track a part of it (--start, --end)."
        )
    distinct = {(finding.kind, finding.subjects): finding for some in findings for finding in some}
    return mobility.joined(found), sensors, [Finding("no angles"), *distinct.values()]
