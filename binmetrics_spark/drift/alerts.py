"""Stage two: all the segments of a period together, to decide which changes alert."""

from collections.abc import Iterable, Iterator
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from binmetrics_spark.counts.arrays import Bools, Floats, Ints
from binmetrics_spark.counts.groups import ALL
from binmetrics_spark.drift.causes import split_changes
from binmetrics_spark.drift.findings import amended, equals, group_codes, numbers
from binmetrics_spark.drift.wording import alert_sentence
from binmetrics_spark.metrics.false_discoveries import adjust_p_values
from binmetrics_spark.plan import Plan
from binmetrics_spark.tables.building import TablePart
from binmetrics_spark.tables.schemas import TEXT


def conclude(drafts: Iterable[TablePart], plan: Plan) -> Iterator[TablePart]:
    """The final tables. `drafts` must hold all the segments of each of its models' periods."""
    parts: dict[str, list[pa.Table]] = {"drift": [], "drift_causes": [], "feature_drift": []}
    for name, rows in drafts:
        if len(rows):
            parts[name].append(rows)
    if parts["drift"]:
        drift = _raise_alerts(pa.concat_tables(parts["drift"]).combine_chunks(), plan)
        yield TablePart("drift", drift)
        if parts["drift_causes"]:
            shares = pa.concat_tables(parts["drift_causes"]).combine_chunks()
            yield TablePart("drift_causes", split_changes(shares, drift, plan.segmenting))
    if parts["feature_drift"]:
        yield TablePart(
            "feature_drift", _of_features(pa.concat_tables(parts["feature_drift"]).combine_chunks(), plan)
        )


def _adjusted(draft: pa.Table, family: Ints, plan: Plan) -> tuple[Floats, Bools]:
    """The p-values, and the alerts."""
    # The total is a family of its own, so that adding segments cannot make it harder to alert on.
    adjusted = adjust_p_values(numbers(draft, "p_value"), 2 * family + equals(draft, "segment", ALL))
    if plan.heads.classes:
        factors = [*map(cache(plan.heads.bonferroni_factor), draft["model"].to_pylist())]
        adjusted = np.minimum(adjusted * factors, 1)
    return adjusted, equals(draft, "alert", True) & (adjusted <= plan.monitoring.false_discovery_rate)


def _of_features(draft: pa.Table, plan: Plan) -> pa.Table:
    """All features are one family."""
    adjusted, is_alert = _adjusted(draft, group_codes(draft, "model", "grain", "period"), plan)
    messages = pc.if_else(equals(draft, "alert", True) & ~is_alert, None, draft["message"].combine_chunks())
    return amended(draft, p_adjusted=adjusted, alert=is_alert, message=messages)


def _raise_alerts(drift: pa.Table, plan: Plan) -> pa.Table:
    family, is_total = group_codes(drift, "model", "grain", "period", "signal"), equals(drift, "segment", ALL)
    adjusted, is_alert = _adjusted(drift, family, plan)
    is_alert &= is_total | ~_in_missing_period(drift, family, is_total)
    sentences = [alert_sentence(row, plan.heads) for row in drift.filter(pa.array(is_alert)).to_pylist()]
    messages = pa.concat_arrays([drift["message"].combine_chunks(), pa.array(sentences, TEXT)])
    source = np.where(is_alert, len(drift) + np.cumsum(is_alert) - 1, np.arange(len(drift)))
    return amended(drift, p_adjusted=adjusted, alert=is_alert, message=messages.take(source))


def _in_missing_period(drift: pa.Table, family: Ints, is_total: Bools) -> Bools:
    """A period without any rows is one alert, and not one for each segment."""
    is_empty = is_total & equals(drift, "signal", "rows") & (numbers(drift, "value") == 0)
    return np.isin(family, family[is_empty])
