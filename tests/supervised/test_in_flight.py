import itertools

import pytest

from trax_ring.supervised import _in_flight


@pytest.mark.parametrize(("seconds_per_step", "most_ahead"), [(5.0, 1), (0.012, 4), (1e-4, 24)])
def test_the_host_runs_ahead_only_of_quick_steps(monkeypatch, seconds_per_step, most_ahead):
    started = []
    monkeypatch.setattr(_in_flight.time, "perf_counter", lambda: len(started) * seconds_per_step)
    in_flight, waits = _in_flight.InFlight(), []
    for step in range(400):
        started.append(step)
        waits.append(in_flight.add(step))
    assert max(map(len, waits)) == most_ahead
    assert [*itertools.chain(*waits), *in_flight.take_all()] == started
