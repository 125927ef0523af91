"""Checks: conditions on metrics, such as `recall@0.9 >= 0.6 per country in latest period`."""

import math
import operator
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

from binmetrics_spark.counts.arrays import WEIGHT_ROUNDING
from binmetrics_spark.counts.groups import ALL, segment_values
from binmetrics_spark.errors import SettingsError, quoted, suggestion
from binmetrics_spark.heads import Named
from binmetrics_spark.metrics import METRICS, fairness
from binmetrics_spark.plan import Plan, Segmenting, slicing_key
from binmetrics_spark.spelling import all_digits

_COMPARISONS: dict[str, Callable[[float, float], bool]] = {
    ">=": operator.ge,
    "<=": operator.le,
    ">": operator.gt,
    "<": operator.lt,
}
_ROUNDING_AT_ZERO = 1e-14  # of a difference of two rates
_NUMBER = r"[+-]?(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?"
_GRAMMAR = re.compile(
    rf"(?P<metric>\w+)(?:\s*@\s*(?P<threshold>{_NUMBER}))?\s*(?P<comparison>[<>]=?)\s*(?P<limit>{_NUMBER})"
    r"(?:\s+of\s+(?P<model>.+?))?(?:\s+per\s+(?P<per>.+?)|\s+for\s+(?P<segment>.+?))?"
    r"(?:\s+(?:in|on)\s+(?:the\s+)?(?P<periods>every|(?:latest|last)(?:\s+(?P<count>[1-9]\d{0,8}))?)"
    r"(?P<final>\s+final)?\s+periods?)?",
    re.IGNORECASE,
)
# At the end, or before the periods.
_FLOOR = re.compile(
    r"\s+where\s+(?P<column>rows|positives|negatives)\s*(?P<comparison>>=?)\s*(?P<least>\d{1,18})(?=$|\s+(?:in|on)\s)",
    re.IGNORECASE,
)

_CLAUSE = re.compile(r"\swhere\s+\w+\s*[<>=]", re.IGNORECASE)


class Floor(NamedTuple):
    """Groups with less in this column of `class_balance` are not checked."""

    column: str
    least: int


@dataclass(frozen=True)
class Check:
    text: str
    metric: str
    threshold: float | None
    comparison: str
    limit: float
    model: str | None
    per: str | None  # "segment" for all of them, or one entry of the `segment` setting
    segment: str
    periods: str | None  # "latest" or "every"; None for all periods together
    count: int  # of the latest
    is_final: bool  # only periods whose labels are in
    floor: Floor | None
    head: str = ""  # where there are several

    @classmethod
    def parse(cls, text: str, plan: Plan) -> Self:
        floor = _FLOOR.search(text.strip())
        match = _GRAMMAR.fullmatch(_FLOOR.sub("", text.strip(), count=1))
        # A clause that is misspelt must not pass for the end of a segment's or a model's name.
        if not match or _CLAUSE.search(match["segment"] or match["per"] or match["model"] or ""):
            raise SettingsError(
                f"check {quoted(text)} should read like: roc_auc >= 0.8 [of MODEL] "
                "[per segment | per COLUMN | for country=DE] "
                "[in latest period | in last 7 periods | in every period] [where rows >= 100]. "
                "Write `final` before `period` to pass over those that wait for labels"
            )
        check = cls(
            text.strip(),
            match["metric"].lower(),
            float(match["threshold"]) if match["threshold"] else None,
            match["comparison"],
            float(match["limit"]),
            match["model"],
            match["per"] and re.sub(r"\s*,\s*", ",", match["per"]),
            match["segment"] or ALL,
            match["periods"] and ("every" if match["periods"].lower() == "every" else "latest"),
            int(match["count"] or 1),
            bool(match["final"]),
            floor and Floor(floor["column"].lower(), int(floor["least"]) + (floor["comparison"] == ">")),
        )
        if (name := check.model or "") in plan.heads.names:
            check = replace(check, head=name, model=None)
        elif plan.heads.named(name).head in plan.heads.names:
            check = replace(check, head=plan.heads.named(name).head, model=plan.heads.named(name).name)
        if problem := check._problem(plan):
            raise SettingsError(f"check {quoted(text)}: {problem}")
        return check

    def holds_for(self, value: float) -> bool:
        """0.6 / 0.75 is on the limit 0.8, although it comes out as 0.7999999999999999."""
        is_on_limit = math.isclose(value, self.limit, rel_tol=WEIGHT_ROUNDING, abs_tol=_ROUNDING_AT_ZERO)
        return _COMPARISONS[self.comparison](self.limit if is_on_limit else value, self.limit)

    @property
    def is_of_fairness(self) -> bool:
        return self.metric in fairness.FAIRNESS_METRICS

    def is_of(self, named: Named) -> bool:
        return self.head in ("", named.head) and self.model in (None, named.name)

    def covers(self, segment: str, column: str | None = None) -> bool:
        """A row of `fairness` has a `column`."""
        if column is not None:
            return self.per is None or slicing_key(self.per) == slicing_key(column)
        if self.per is None:
            return segment == self.segment
        return segment != ALL and self.per in ("segment", ",".join(segment_values(segment)))

    def _problem(self, plan: Plan) -> str | None:
        if criterion := fairness.FAIRNESS_METRICS.get(self.metric):
            absence = fairness.absence(criterion, plan) or self._misplaced_gap(plan.segmenting)
            has_threshold = fairness.CALIBRATION not in fairness.CRITERIA[criterion]
        elif metric := METRICS.get(self.metric):
            absence, has_threshold = metric.absence(plan.heads, plan.measuring), metric.kind == "threshold"
        else:
            advice = suggestion(self.metric, [*METRICS, *fairness.FAIRNESS_METRICS])
            return f"there is no metric {quoted(self.metric)}.{advice}"
        models = [model for model, named in plan.heads.columns.items() if self.is_of(named)]
        slicings = [",".join(slicing) for slicing in plan.segmenting.slicings]
        if absence:
            return f"{self.metric} {absence}"
        if plan.heads.model_column:
            of_any = [plan.heads.model_of(self.head, self.model)] if self.model else [*plan.heads.thresholds]
            models = [model or "" for model in of_any]
        if self.model and not models:
            known = [*(named.name for named in plan.heads.columns.values()), *plan.heads.names]
            return f"{quoted(self.model)} is not a score or prediction column.{suggestion(self.model, known)}"
        lists = map(plan.heads.thresholds_of, models)
        if self.threshold is not None and not (
            has_threshold and any(self.threshold in thresholds for thresholds in lists)
        ):
            return f"{self.metric} is not computed at the threshold {all_digits(self.threshold)}"
        if self.per and not criterion and (not slicings or self.per not in ("segment", *slicings)):
            return f"{quoted(self.per)} is not in the setting `segment`.{suggestion(self.per, slicings)}"
        if self.floor and self.floor.column != "rows" and not plan.heads.has_labels:
            return f"{self.floor.column} need a label"
        return "it needs the setting `period`" if self.periods and not plan.timing.period else None

    def _misplaced_gap(self, segmenting: Segmenting) -> str | None:
        if self.segment == ALL and any(self.covers(ALL, column) for column in segmenting.protected):
            return None
        return f"is of a whole `protected` column. To check only one, write: per {segmenting.protected[0]}"
