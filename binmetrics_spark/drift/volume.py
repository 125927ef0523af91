"""The signals of whether rows and labels come at all: `rows` and `label_coverage`."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from binmetrics_spark.counts.arrays import Bools, Floats, Ints, ratio, run_starts
from binmetrics_spark.counts.groups import ALL, Group
from binmetrics_spark.drift.balance import Feed
from binmetrics_spark.drift.baselines import Baselines
from binmetrics_spark.drift.context import Context
from binmetrics_spark.drift.episodes import Detector, Episode
from binmetrics_spark.drift.findings import DriftFinding, ends, share_numbers, with_alerts
from binmetrics_spark.drift.panel import Panel, replaced
from binmetrics_spark.drift.series import Series
from binmetrics_spark.drift.significance import COUNT_TRIALS, Deviations, Shares, ShareTest
from binmetrics_spark.drift.wording import Reason
from binmetrics_spark.metrics.balance import labelled_with_squares

# Labels are overdue once later periods have this many labelled rows; fewer could be early by chance.
_LATER_ROWS = 100
# Of what a rule finds, and no test: larger and surer than any change that a test measures.
_CERTAIN_FALL, _NO_NOISE = -50.0, 0.01


def rows(series: Series) -> DriftFinding:
    """A model expects its present share of the segment, and the one with the most rows raises alerts."""
    timeline, by_model = series.timeline, series.panel.laid_out(series.rows * ~series.panel.is_borrowed)
    starts = run_starts(np.array([key.segment for key in series.keys], object))
    family = np.repeat(np.arange(len(starts)), np.diff(starts, append=len(by_model)))
    together, largest = (join.reduceat(by_model, starts) for join in (np.add, np.maximum))
    # A rollout leaves the sum as it was, and a shadow model the largest, so both must move.
    counts = [together] if len(starts) == len(by_model) else [together, largest]
    whole = _rows([series.keys[start] for start in starts], counts, series.context)

    # A period without rows goes by the last that had any.
    last = np.maximum.accumulate(np.where(together > 0, np.arange(len(timeline)), 0), axis=1)[family]
    latest, of_all, most = (
        np.take_along_axis(table, last, axis=1) for table in (by_model, together[family], largest[family])
    )
    index, panel = np.arange(len(by_model))[:, None], Panel.full(timeline, len(by_model))
    leader = np.minimum.reduceat(np.where(latest == most, index, len(by_model)), starts)
    share, of_whole = ratio(latest, of_all).ravel(), family[panel.series] * len(timeline) + panel.position
    numbers: dict[str, Floats | float] = {
        name: np.asarray(whole.numbers[name])[of_whole] * (1 if name == "p_value" else share)
        for name in ("expected", "expected_lower", "expected_upper", "p_value")
    }
    leader_of = {series.keys[start].segment: model for start, model in zip(starts, leader, strict=True)}
    return DriftFinding(
        "rows",
        panel,
        whole.is_reported[of_whole] & (share > 0),
        whole.baseline_periods[of_whole],
        numbers | {"value": by_model.ravel()},
        {note: where[of_whole] for note, where in whole.notes.items()},
        np.asarray(whole.is_large)[of_whole] & (leader[family] == index).ravel(),
        episodes=[
            e._replace(model=series.keys[leader_of[e.segment][timeline.position[e.first]]].model)
            for e in whole.episodes
        ],
    )


def _rows(keys: Sequence[Group], tables: Sequence[Floats], context: Context) -> DriftFinding:
    """A segment's history starts with its first rows. Only that period is held against the zeros before."""
    timeline, monitoring = context.timelines[keys[0].grain], context.monitoring
    panel, counts = Panel.full(timeline, len(keys)), [Shares.of_count(table.ravel()) for table in tables]
    position, first = panel.position, (tables[0] > 0).argmax(axis=1)[panel.series]
    is_known = ~context.is_uncounted(keys).ravel()
    is_present, is_filling = tables[0].ravel() > 0, timeline.is_filling[position]
    is_overdue = timeline.is_late[position] & np.array([key.segment == ALL for key in keys])[panel.series]
    usable = (position >= first) & is_known & ~is_filling & ~timeline.is_late[position]
    tested = (position > first) & is_known & ~is_filling

    def tests(view: Ints, baselines: Baselines) -> list[ShareTest]:
        return [ShareTest.of(shares.take(view), baselines, monitoring) for shares in counts]

    def is_late(entries: Ints, test: ShareTest) -> Bools:
        is_due = ~test.baselines.is_enough | (test.expected.value > 0)
        return np.asarray(is_due & is_overdue[entries])

    def deviations(entries: Ints, tests: list[ShareTest]) -> Deviations:
        each = [test.deviations for test in tests]
        whole, largest = each[0], each[-1]
        both = whole._replace(
            change=np.clip(whole.change, np.minimum(largest.change, 0), np.maximum(largest.change, 0)),
            p_value=np.maximum(whole.p_value, largest.p_value),
            is_large=whole.is_large & largest.is_large & (whole.change * largest.change > 0),
        )
        late = is_late(entries, tests[0])
        rule = {"change": _CERTAIN_FALL, "noise": _NO_NOISE, "p_value": 0.0, "is_large": True}
        return both._replace(
            **{name: np.where(late, value, getattr(both, name)) for name, value in rule.items()}
        )

    def finding(tests: list[ShareTest]) -> DriftFinding:
        test, at = tests[0], tests[0].baselines.tested
        both, late = deviations(at, tests), is_late(at, test)
        numbers = share_numbers(test, COUNT_TRIALS)
        numbers["p_value"] = np.where(is_known[at], both.p_value, np.nan)
        is_reported = is_present[at] | late | (tested[at] & (test.expected.value > 0))
        exemptions = {Reason.FILLING: is_filling[at]}
        found = with_alerts(
            "rows",
            panel.take(at),
            is_reported,
            test.baselines,
            numbers,
            both.is_large & is_known[at],
            exemptions,
        )
        return _with_rule(found, late, 0.0, Reason.LATE)

    detector = Detector("rows", tests, deviations, usable, tested, shown=lambda share: share * COUNT_TRIALS)
    followed, episodes = context.follow(keys, panel, detector)
    usual = finding(followed)
    if usual.notes[Reason.LATE].any():
        episodes = [
            e._replace(note=Reason.LATE.name) if e.is_open and e.segment == ALL else e for e in episodes
        ]
    is_first = (position == first) & (first > 0) & is_known & np.roll(is_known, 1)
    if not len(firsts := np.flatnonzero(is_first)):
        return replace(usual, episodes=episodes)

    before = tests(
        np.arange(len(panel)), Baselines.of(panel, (position < first) & is_known, monitoring, firsts)
    )
    arrival, sizes = finding(before), deviations(firsts, before)
    for test in np.flatnonzero(arrival.is_large):
        key, at = keys[panel.series[firsts[test]]], position[firsts[test]]
        if np.asarray(arrival.numbers["p_value"])[test] <= context.level(key, "rows"):
            period, count = timeline.periods[at], float(tables[0].flat[firsts[test]])
            is_latest = bool(at == np.flatnonzero(timeline.is_complete)[-1])
            new = _episode(key, "rows", period, period, Reason.NEW, count, 0.0)
            episodes.append(
                new._replace(
                    is_open=is_latest, change=float(sizes.change[test]), noise=float(sizes.noise[test])
                )
            )

    return replace(
        usual,
        baseline_periods=replaced(usual.baseline_periods, firsts, arrival.baseline_periods),
        numbers={name: replaced(old, firsts, arrival.numbers[name]) for name, old in usual.numbers.items()},
        notes={Reason.NEW: is_first} | usual.notes,
        is_large=replaced(usual.is_large, firsts, arrival.is_large),
        episodes=episodes,
    )


def label_coverage(series: Series, feeds: Sequence[Feed]) -> DriftFinding:
    """The latest periods always wait for labels, so only a gap that later periods have overtaken counts."""
    late, monitoring = series.lacks_labels, series.monitoring
    rate, squares = labelled_with_squares(series.inputs)
    is_waiting = late & (series.panel.total_from(series.rows * ~late) < _LATER_ROWS)

    def deviations(_: Ints, test: ShareTest) -> Deviations:
        """As ratios. In odds, 99.9% against 99.8% would be a large change."""
        found = test.deviations
        change = np.log(np.clip(ratio(found.value, found.expected), 0.01, 1))
        noise = np.hypot(found.noise * (1 - found.expected), _NO_NOISE)
        return found._replace(
            change=change, noise=noise, is_large=found.value <= found.expected / monitoring.min_ratio
        )

    detector = series.detector("label_coverage", series.shares("label_coverage", rate, squares), ~late)
    test, episodes = series.follow(
        replace(detector, deviations=deviations, is_tested=~is_waiting, is_cumulative=False)
    )
    least = test.expected.value / monitoring.min_ratio
    numbers = share_numbers(test) | ends(series.interval("label_coverage"))
    numbers |= {"expected_lower": np.minimum(test.band[0], least), "expected_upper": 1 + 0 * least}
    is_large, exemptions = rate.value <= least, {Reason.PROVISIONAL: is_waiting}
    found = with_alerts(
        "label_coverage",
        series.panel,
        series.is_present,
        test.baselines,
        numbers,
        is_large,
        exemptions,
        late,
        episodes,
    )
    return _with_stalls(found, series, feeds) if any(feed.is_stalled for feed in feeds) else found


def _with_stalls(found: DriftFinding, series: Series, feeds: Sequence[Feed]) -> DriftFinding:
    """Each is told on the periods since the last labels, or on the latest one."""
    assert series.context.label_clock
    panel, episodes = series.panel, [*found.episodes]
    steps = series.context.label_clock.steps[series.timeline.grain][panel.position]
    is_stalled, p_values = np.zeros(len(panel), bool), np.full(len(panel), np.nan)
    for index, (key, feed) in enumerate(zip(series.keys, feeds, strict=True)):
        if feed.is_stalled:
            own = panel.entries_of(index)
            told = own[(series.is_present[own] & (steps[own] > feed.through)) | (own == own[-1])]
            is_stalled[told], p_values[told] = True, feed.p_value
            first, last = (series.timeline.periods[at] for at in panel.position[told[[0, -1]]])
            episodes.append(
                _episode(key, "label_coverage", first, last, Reason.STALLED, feed.arrived, feed.expected)
            )
    return replace(_with_rule(found, is_stalled, p_values, Reason.STALLED), episodes=episodes)


def _episode(
    key: Group, signal: str, first: str, last: str, note: Reason, value: float, expected: float
) -> Episode:
    model, segment, grain, _ = key
    size = (_CERTAIN_FALL, _NO_NOISE, value, expected, value - expected)
    return Episode(model, segment, grain, signal, first, first, last, True, *size, note.name)


def _with_rule(found: DriftFinding, where: Bools, p_value: Floats | float, note: Reason) -> DriftFinding:
    """Alerts that need no history."""
    numbers = found.numbers | {"p_value": np.where(where, p_value, found.numbers["p_value"])}
    return replace(found, numbers=numbers, is_large=found.is_large | where, notes={note: where} | found.notes)
