"""An incident's rows of the table `incident_features`."""

from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from binmetrics_spark.counts.feature_bins import FeatureBins
from binmetrics_spark.counts.groups import Group
from binmetrics_spark.counts.state import Counts
from binmetrics_spark.drift.attribution.outcomes import by_outcomes
from binmetrics_spark.drift.attribution.sides import ALL_ROWS, BEFORE, DURING, SIDES, Question, Sides, Verdict
from binmetrics_spark.drift.attribution.values import by_values
from binmetrics_spark.drift.distributions import NULL, Distributions
from binmetrics_spark.drift.feature_changes import change_of
from binmetrics_spark.drift.score_shift import proportions, psi
from binmetrics_spark.metrics import METRICS
from binmetrics_spark.metrics.designs import with_designs
from binmetrics_spark.metrics.metric_input import MetricInput
from binmetrics_spark.plan import Plan
from binmetrics_spark.tables.building import Keys

_LEVELS = np.array([2, 5, *range(10, 100, 10), 95, 98]) / 100


def ranked_features(question: Question, counts: Counts[Group], plan: Plan) -> list[pa.Table]:
    """`counts` has a row for each of the `SIDES`."""
    if not counts.features:
        return []
    inputs = with_designs(MetricInput(counts, plan.heads, plan.measuring), [METRICS["positive_rate"]], True)
    sides, keys = Sides(question, inputs), Keys([question.key])
    # A score explains every change of itself.
    names = [name for name in plan.features if name.casefold() not in map(str.casefold, plan.heads.models)]
    with np.errstate(over="ignore", invalid="ignore"):  # the squares of huge scores then explain nothing
        found = [*filter(None, map(partial(_examined, sides, counts.features, plan), names))]
    part = partial(keys.part, "incident_features", np.zeros(1, np.int64), incident_id=[question.incident_id])
    return [part(rank=[rank], **columns).rows for rank, (_, columns) in enumerate(sorted(found), 1)]


def _examined(
    sides: Sides, stored: FeatureBins, plan: Plan, name: str
) -> tuple[tuple[Any, ...], dict[str, Any]] | None:
    """Its place in the order, and its columns."""
    guides, grid = [np.equal(SIDES, side) for side in (BEFORE, DURING)], np.zeros(len(SIDES), np.int64)
    found = Distributions.of(name, stored, grid, guides, _LEVELS, sides.trials_per_weight)
    table = (found.table() * sides.trials_per_weight[:, None])[ALL_ROWS]
    if not table.any(axis=1).all():  # history may predate the feature
        return None
    (before, now), order = proportions(table), partial(_order, sides.question)
    change = change_of(found, DURING, now, before, found.sizes[[DURING, BEFORE]])
    verdict = min(filter(None, [by_values(sides, found, change), by_outcomes(sides, found, plan)]), key=order)
    distance = float(psi(table[[DURING]], table[[BEFORE]])[0])
    return (order(verdict), -round(distance, 9), name), {
        "feature": [name],
        "named": [verdict.is_named],
        "broken": [change.is_broken and not verdict.is_by_outcomes],
        "explained": [verdict.explained],
        "null_rate": now[[NULL]],
        "expected_null_rate": before[[NULL]],
        "psi": [distance],
        "message": [verdict.sentence],
        **found.listed(np.array([DURING]), now[None], before[None]),
    }


def _order(question: Question, verdict: Verdict) -> tuple[float, ...]:
    """Outcomes go wrong wherever a broken feature's correlates are extreme, so values mostly come first."""
    if not verdict.is_named:
        return 1, -round(verdict.explained, 9)
    return 0, verdict.is_by_outcomes != question.is_of_rate, -round(verdict.strength, 9)
