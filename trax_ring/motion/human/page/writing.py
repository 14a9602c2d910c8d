"""Puts the report together from its sections."""

from collections.abc import Iterator, Sequence

from trax_ring.motion.human import angles, words
from trax_ring.motion.human.days import SHORTEST
from trax_ring.motion.human.page import figure, joints, mobility, walking
from trax_ring.motion.human.page.measures import Footnotes, Visit
from trax_ring.motion.human.result import Result
from trax_ring.storage.files import PathLike
from trax_ring.storage.pages import write_page


def write_report(
    path: PathLike,
    result: Result,
    *,
    title: str = "Movement report",
    assumptions: Sequence[str] = (),
    warnings: Sequence[str] = (),
    baseline: Result | None = None,
    baseline_title: str = "Earlier visit",
) -> None:
    """Writes a page for a clinician: the figures, how sure they are, and what they rest on.

    Args:
      path: The .html file.
      result: What `track` returned. Its own assumptions and findings are always shown.
      title: The page's heading.
      assumptions: For the folded technical notes at the end, such as a `Recording`'s assumptions.
      warnings: Likewise, the warnings from reading the files.
      baseline: The result of another visit. It is shown beside this one, with the changes.
      baseline_title: What that visit is called.
    """
    visits = [Visit(result, title)]
    if baseline is not None:
        visits = [
            Visit(baseline, baseline_title, "Baseline", is_baseline=True),
            Visit(result, title, "This visit"),
        ]
    long_visits = [visit for visit in visits if visit.result.seconds >= SHORTEST]
    write_page(
        path,
        __package__,
        number=words.number,
        counted=words.counted,
        visits=visits,
        is_pair=baseline is not None,
        notes=Footnotes(),
        title=title,
        facts=[_facts(visit) for visit in visits],
        differences=list(_differences(baseline, result)) if baseline is not None else [],
        activity=" and ".join(dict.fromkeys(filter(None, (_activity(v.result) for v in visits)))),
        headline=walking.headline(visits),
        by_side=walking.by_side(visits),
        accounts=list(walking.accounts(visits)),
        bouts=[(visit, walking.bouts(visit)) for visit in visits],
        cycle_cards=list(joints.over_cycle(visits)),
        time_cards=list(joints.over_time(visits)),
        repetitions=[(visit, joints.repetitions(visit)) for visit in visits],
        test_times=mobility.total_times(visits),
        attempts=list(mobility.attempts(visits)),
        moves=mobility.moves(visits),
        days=[(visit, mobility.days(visit)) for visit in long_visits],
        hours=mobility.hours(long_visits),
        movement=figure.frames(result) if angles.joints_of(result.orientations) else None,
        findings=_statements(visits, assumed=False),
        assumed=_statements(visits, assumed=True),
        warnings=warnings,
        assumptions=assumptions,
    )


def _facts(visit: Visit) -> str:
    result, start = visit.result, visit.result.start_time
    since = "" if start is None else f" from {words.day(start)}, {start:%H:%M}"
    sensors = "a sensor" if len(result.sensors) == 1 else "sensors"
    places = words.listed(map(words.spoken, result.sensors))
    facts = f"{words.duration(result.seconds)} recorded{since}, with {sensors} on the {places}."
    return f"{visit.name} ({visit.title}): {facts}" if visit.name else facts


def _statements(visits: Sequence[Visit], *, assumed: bool) -> list[str]:
    found = ((visit, finding) for visit in visits for finding in visit.result.findings)
    return [visit.own(f.statement) for visit, f in found if f.is_assumption == assumed]


def _activity(result: Result) -> str:
    if (rise := result.gait.get("rise_m")) is None:
        return result.activity
    return f"going {'up' if rise > 0 else 'down'} stairs"


def _differences(baseline: Result, result: Result) -> Iterator[str]:
    """What makes two visits hard to compare."""
    before, now = _activity(baseline), _activity(result)
    if before and now and before != now:
        yield (
            f"The activities differ: the figures are of {before} at baseline and of "
            f"{now} in this visit."
        )
    if set(baseline.sensors) != set(result.sensors):
        yield "The sensors differ between the visits, which by itself can change a figure."
