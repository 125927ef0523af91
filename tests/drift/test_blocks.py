"""Series are examined in blocks, and neither their neighbours nor later periods may show in their rows."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

from binmetrics_spark.drift import series
from tests.drift.simulation import Chargebacks, countries, day, delays, monitor, monitor_night
from tests.support.jobs import in_tasks

DAYS, SEGMENTS = 60, 24


@pytest.fixture(scope="module")
def segments() -> list:
    """From thousands of rows a day to none on most days. Some change, and one comes late and leaves early."""
    rates = np.full((SEGMENTS, DAYS), 0.05)
    rates[0, 25:30] = rates[0, 45:] = rates[1, 50:] = rates[2, 20] = 0.2
    found = countries(np.random.default_rng(71), 20_000 / 1.55 ** np.arange(SEGMENTS), rates)
    found[3] = found[3].take(np.arange(15, 45))
    return found


def in_order(table: pa.Table, *last: str) -> pa.Table:
    return table.sort_by([(name, "ascending") for name in ("segment", "grain", "period", *last)])


@pytest.mark.parametrize("options", [{"grain": ("day", "7d")}, {"reference_until": day(13)}])
def test_a_series_among_many_gets_the_rows_that_it_gets_alone(segments, options, monkeypatch):
    random = np.random.default_rng(72)
    late = [Chargebacks.of(random, counts, delays(3, 10)) for counts in segments if len(counts) == DAYS]

    def results() -> list:
        with in_tasks(1):
            return [monitor(*segments, **options), monitor_night(late[:12], DAYS - 1, **options)]

    monkeypatch.setattr("binmetrics_spark.pipeline.monitor._SHARDS_PER_TASK", 1)
    together = results()
    monkeypatch.setattr(series, "BLOCK_PERIODS", 1)
    for among, alone in zip(together, results(), strict=True):
        assert among.incidents
        assert among.incidents == alone.incidents
        assert in_order(among.drift, "signal") == in_order(alone.drift, "signal")
        assert in_order(among.causes) == in_order(alone.causes)


def test_another_day_leaves_the_earlier_rows_as_they_were_but_for_the_last_score_distances(segments):
    def earlier(table: pa.Table) -> pa.Table:
        return table.filter(pc.field("period") < day(DAYS - 1))

    before = monitor(*(counts.where(lambda cell: cell.period < day(DAYS - 1)) for counts in segments))
    after = monitor(*segments)
    is_stable = ~pc.starts_with(pc.field("signal"), "score_") | (pc.field("period") < day(56))
    old, new = (in_order(earlier(its.drift).filter(is_stable), "signal") for its in (before, after))
    assert old == new
    assert in_order(before.causes) == in_order(earlier(after.causes))
