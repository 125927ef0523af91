"""The signals of whether rows and labels come at all: `rows` and `label_coverage`."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from binmetrics_spark.counts.arrays import Bools, Floats, Ints, ratio
from binmetrics_spark.counts.groups import ALL
from binmetrics_spark.drift.baselines import COUNT_TRIALS, Baselines, Shares
from binmetrics_spark.drift.episodes import Chart, Episode
from binmetrics_spark.drift.feed import Feed
from binmetrics_spark.drift.findings import DriftFinding, ends, share_numbers, with_alerts
from binmetrics_spark.drift.series import Series
from binmetrics_spark.drift.significance import Deviations, ShareTest
from binmetrics_spark.drift.wording import Message
from binmetrics_spark.metrics.balance import labelled_rate
from binmetrics_spark.metrics.intervals import wilson

# Labels are overdue once later periods have this many labelled rows; fewer could be early by chance.
_LATER_ROWS = 100
# Of what a rule finds, and no test: larger and surer than any change that a test measures.
_CERTAIN_FALL, _NO_NOISE = -50.0, 0.01


def rows_of_each(family: list[Series]) -> Iterator[tuple[Series, DriftFinding]]:
    """A model expects its present share of the segment, and the one with the most rows raises alerts."""
    by_model = np.array([series.rows for series in family])
    whole, periods = _rows(family[0], by_model), np.arange(by_model.shape[1])
    # A period without rows goes by the last that had any.
    latest = by_model[:, np.maximum.accumulate(np.where(by_model.any(axis=0), periods, 0))]
    leader, position = latest.argmax(axis=0), family[0].timeline.position
    for index, (series, share) in enumerate(zip(family, ratio(latest, latest.sum(axis=0)), strict=True)):
        scaled = {
            name: whole.numbers[name] * share for name in ("expected", "expected_lower", "expected_upper")
        }
        own = [episode for episode in whole.episodes if leader[position[episode.first]] == index]
        yield (
            series,
            replace(
                whole,
                is_reported=whole.is_reported & (share > 0),
                numbers=whole.numbers | scaled | {"value": series.rows},
                is_large=whole.is_large & (leader == index),
                episodes=[episode._replace(model=series.key.model) for episode in own],
            ),
        )


def _rows(series: Series, by_model: Floats) -> DriftFinding:
    """A segment's history starts with its first rows. Only that period is held against the zeros before."""
    timeline, settings, is_present = series.timeline, series.settings, by_model.any(axis=0)
    first, position = int(is_present.argmax()), np.arange(len(timeline))
    # A rollout leaves the sum as it was, and a shadow model the largest, so both must move.
    counts = [
        Shares.of_count(count) for count in (by_model.sum(axis=0), by_model.max(axis=0))[: len(by_model)]
    ]

    def tests(view: Ints, baselines: Baselines) -> list[ShareTest]:
        return [ShareTest.of(shares.take(view), baselines, settings) for shares in counts]

    def is_late(view: Ints, test: ShareTest) -> Bools:
        is_due = ~test.baselines.is_enough | (test.expected.value > 0)
        return timeline.is_late[view] & is_due & (series.key.segment == ALL)

    def deviations(view: Ints, tests: list[ShareTest]) -> Deviations:
        whole, largest = tests[0].deviations, tests[-1].deviations
        both = whole._replace(
            change=np.clip(whole.change, np.minimum(largest.change, 0), np.maximum(largest.change, 0)),
            p_value=np.maximum(whole.p_value, largest.p_value),
            is_large=whole.is_large & largest.is_large & (whole.change * largest.change > 0),
        )
        late = is_late(view, tests[0])
        rule = {"change": _CERTAIN_FALL, "noise": _NO_NOISE, "p_value": 0.0, "is_large": True}
        return both._replace(
            **{name: np.where(late, value, getattr(both, name)) for name, value in rule.items()}
        )

    def finding(tests: list[ShareTest]) -> DriftFinding:
        test, both, late = tests[0], deviations(position, tests), is_late(position, tests[0])
        numbers = share_numbers(test, COUNT_TRIALS) | {"p_value": both.p_value}
        is_reported = (
            is_present | late | ((position > first) & (test.expected.value > 0) & ~timeline.is_filling)
        )
        exemptions = {Message.FILLING: timeline.is_filling}
        found = with_alerts("rows", series, is_reported, test.baselines, numbers, both.is_large, exemptions)
        return _with_rule(found, late, 0.0, Message.LATE)

    is_whole = ~timeline.is_filling
    usable, tested = (position >= first) & is_whole & ~timeline.is_late, (position > first) & is_whole
    followed, episodes = series.follow(
        Chart("rows", tests, deviations, usable, tested, shown=lambda share: share * COUNT_TRIALS)
    )
    is_dead = is_late(position, followed[0]).any()
    episodes = [e._replace(note=Message.LATE.name) if e.is_open and is_dead else e for e in episodes]
    usual = replace(finding(followed), episodes=episodes)
    if not first:
        return usual
    before = tests(position, Baselines.of(timeline, position < first, settings))
    arrival, is_first = finding(before), position == first
    if np.asarray(arrival.is_large)[first] and np.asarray(arrival.numbers["p_value"])[
        first
    ] <= series.watch.level(series.key, "rows"):
        period, rows = timeline.periods[first], float(by_model[:, first].sum())
        is_latest = first == np.flatnonzero(timeline.is_complete)[-1]
        change, noise = (float(values[first]) for values in deviations(position, before)[3:5])
        new = _episode(series, "rows", period, period, Message.NEW, rows, 0.0)
        episodes = [new._replace(is_open=bool(is_latest), change=change, noise=noise), *episodes]
    return replace(
        usual,
        baselines=replace(
            usual.baselines, periods=np.where(is_first, arrival.baselines.periods, usual.baselines.periods)
        ),
        numbers={name: np.where(is_first, arrival.numbers[name], old) for name, old in usual.numbers.items()},
        notes={Message.NEW: is_first} | usual.notes,
        is_large=np.where(is_first, arrival.is_large, usual.is_large),
        episodes=episodes,
    )


def label_coverage(series: Series, feed: Feed | None) -> DriftFinding:
    """The latest periods always wait for labels, so only a gap that later periods have overtaken counts."""
    m, late, settings = series.inputs, series.lacks_labels, series.settings
    sums, kept = m.counts.sums, settings.negatives_kept
    rate, squares_rate = labelled_rate(sums["weights"], kept), labelled_rate(sums["squares"], kept**2)
    is_waiting = late & (np.cumsum((series.rows * ~late)[::-1])[::-1] < _LATER_ROWS)

    def deviations(view: Ints, test: ShareTest) -> Deviations:
        """As ratios. In odds, 99.9% against 99.8% would be a large change."""
        found = test.deviations
        change = np.log(np.clip(ratio(found.value, found.expected), 0.01, 1))
        noise = np.hypot(found.noise * (1 - found.expected), _NO_NOISE)
        return found._replace(
            change=change, noise=noise, is_large=found.value <= found.expected / settings.min_ratio
        )

    chart = series.chart("label_coverage", Shares.of_rate(rate, squares_rate), ~late)
    test, episodes = series.follow(
        replace(chart, deviations=deviations, is_tested=~is_waiting, is_cumulative=False)
    )
    least = test.expected.value / settings.min_ratio
    numbers = share_numbers(test) | ends(wilson(rate, squares_rate, settings.confidence))
    numbers |= {"expected_lower": np.minimum(test.band[0], least), "expected_upper": 1 + 0 * least}
    is_large, exemptions = rate.value <= least, {Message.PROVISIONAL: is_waiting}
    found = with_alerts(
        "label_coverage",
        series,
        series.is_present,
        test.baselines,
        numbers,
        is_large,
        exemptions,
        late,
        episodes,
    )
    return _with_stall(found, series, feed) if feed and feed.is_stalled else found


def _with_stall(found: DriftFinding, series: Series, feed: Feed) -> DriftFinding:
    """It is told on the periods since the last labels, or on the latest one."""
    assert series.watch.label_clock
    is_stalled = series.is_present & (series.watch.label_clock.steps[series.key.grain] > feed.through)
    is_stalled[series.positions[-1]] = True
    first, last = (series.timeline.periods[at] for at in np.flatnonzero(is_stalled)[[0, -1]])
    stall = _episode(series, "label_coverage", first, last, Message.STALLED, feed.arrived, feed.expected)
    found = _with_rule(found, is_stalled, feed.p_value, Message.STALLED)
    return replace(found, episodes=[*found.episodes, stall])


def _episode(
    series: Series, signal: str, first: str, last: str, note: Message, value: float, expected: float
) -> Episode:
    model, segment, grain, _ = series.key
    size = (_CERTAIN_FALL, _NO_NOISE, value, expected, value - expected)
    return Episode(model, segment, grain, signal, first, first, last, True, *size, note.name)


def _with_rule(found: DriftFinding, where: Bools, p_value: float, note: Message) -> DriftFinding:
    """Alerts that need no history."""
    numbers = found.numbers | {"p_value": np.where(where, p_value, found.numbers["p_value"])}
    return replace(found, numbers=numbers, is_large=found.is_large | where, notes={note: where} | found.notes)
