"""Which rows a caller means by `model`, `segment`, `period` and `grain`."""

from collections.abc import Iterable, Mapping
from datetime import datetime

import pyarrow as pa

from binmetrics_spark.counts.groups import ALL, segment_name
from binmetrics_spark.counts.periods import PeriodRule, day_of
from binmetrics_spark.errors import SettingsError, alternatives, quoted, some, suggestion
from binmetrics_spark.heads import ALL_CLASSES, Heads
from binmetrics_spark.metrics import METRICS
from binmetrics_spark.metrics.fairness import FAIRNESS_METRICS
from binmetrics_spark.plan import Plan
from binmetrics_spark.report.view import Row
from binmetrics_spark.sources.values import UnsuitableColumnError, spelled

Segment = str | Mapping[str, object]


def require_metric(name: str, others: Iterable[str] = ()) -> None:
    """`others` are further names that the caller takes."""
    if name in FAIRNESS_METRICS:
        raise SettingsError(f'{name} is in the table `fairness`. Read it with to_pandas("fairness")')
    if name not in (known := [*others, *METRICS]):
        raise SettingsError(f"there is no metric {quoted(name)}.{suggestion(name, known)}")


def head_meant(head: object, heads: Heads) -> str:
    """Empty for the only one."""
    known = [*(heads.names or heads.label), *[ALL_CLASSES] * (not heads.has_several_labels)]
    if (name := _spelt(head) or "") not in known:
        raise SettingsError(f"the result has no head {quoted(name)}.{alternatives(name, known)}")
    return name if heads.names else ""


def models_meant(found: Iterable[str], model: object, head: object, heads: Heads) -> list[str]:
    """Of these. By default each head's first, and only that of all classes together if it is among them.

    Among the values of `model_column` none is first.
    """
    of_head = "" if head is None else head_meant(head, heads)
    models = [each for each in found if of_head in ("", heads.named(each).head)]
    if model not in (None, ""):
        models = [each for each in models if heads.named(each).name == str(model)]
    elif not heads.model_column:
        models = [each for each in models if each == heads.first_of_head(each)]
    return [*filter(heads.is_of_all_classes, models)] or models


def _spelt(value: object) -> str | None:
    """As a column's value is."""
    try:
        text: str | None = spelled(pa.array([value], from_pandas=True))[0].as_py()
    except (pa.ArrowException, OverflowError, UnsuitableColumnError):
        return str(value)
    return text


def segment_meant(segment: object, plan: Plan) -> str:
    if not isinstance(segment, Mapping):
        return str(segment)
    if not segment:
        return ALL
    columns = next((slicing for slicing in plan.segmenting.slicings if {*slicing} == {*segment}), None)
    if not columns:
        known = some(map(quoted, plan.settings.segment)) or "nothing"
        raise SettingsError(f"the result is sliced by {known}, not by {quoted(','.join(map(str, segment)))}")
    return segment_name(columns, [_spelt(segment[column]) for column in columns])


def period_meant(period: object, grain: str | None, plan: Plan) -> str:
    """A time, as pandas gives even for days, means the hour or the day that it falls in."""
    if not isinstance(period, datetime):
        return str(period)
    finest = PeriodRule(plan.timing).of_time(period)
    return finest if "hour" in plan.settings.grain and grain in (None, "hour") else day_of(finest)


def row_meant(rows: list[Row], keys: Iterable[str]) -> Row:
    """The only one of some rows of a period, which may differ in `keys`."""
    # A window is named by its last day, and is meant only if asked for.
    rows = [row for row in rows if row["grain"] == "day"] or rows
    for key in keys:
        if len(choices := sorted({row[key] for row in rows})) > 1:
            raise SettingsError(f"say which {key}= is meant: {some(map(str, choices))}")
    return rows[0]
