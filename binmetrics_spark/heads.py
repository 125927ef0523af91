"""What is asked of the rows. A head is one binary question: a label, or one class against the others.

Where there are several, a model's name includes its head, as in `cat (probability)`. So what goes by model
goes by head too. Only the result tables have the two in columns of their own.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from binmetrics_spark.settings import Settings

# The head of the figures of all `classes` together. Its models go by their plain names.
ALL_CLASSES = "all"
# Its model, where each class has a column of its own.
_ALL_COLUMNS = "scores"


class Named(NamedTuple):
    """A model as the tables name it. The head is empty in a run that has only one."""

    head: str
    name: str

    @property
    def model(self) -> str:
        return self.name if self.head in ("", ALL_CLASSES) else f"{self.head} ({self.name})"


@dataclass(frozen=True)
class Heads:
    """Which rows are positive for each, what they weigh, and the models with their thresholds."""

    label: tuple[str, ...]
    classes: tuple[str, ...]
    is_multi_label: bool
    unnested_labels: tuple[tuple[str, str], ...]
    positive: tuple[str, ...]
    negative: tuple[str, ...]
    positives_only: bool
    distinct_classes: tuple[str, ...]
    weight: str | None
    weight_kind: str
    negatives_kept: float
    blocked: str | None
    propensity: str | None
    amount: str | None
    group: str | None
    unit: str | None
    score: tuple[str, ...]
    score_element: int | None
    lower_is_positive: bool
    negatives_kept_in_training: float
    prediction: str | None
    model_column: str | None
    baseline: str | None
    threshold: tuple[float | str, ...]
    paired_models: Mapping[str, int] | None
    unpaired: frozenset[str]

    @cached_property
    def names(self) -> tuple[str, ...]:
        """Of the binary heads. Empty if there is only one."""
        return self.classes or (tuple(dict.fromkeys(self.label)) if self.has_several_labels else ())

    @cached_property
    def columns(self) -> dict[str, Named]:
        """The models that are columns: of scores, with the baseline first, and then of logged decisions."""
        scores = sorted(self.paired_models or self.score, key=lambda model: model != self.baseline)
        named, shared = list[Named](), [*scores, *filter(None, [self.prediction])]
        if self.has_several_labels:
            named, shared = [*map(Named, self.label, self.score)], []
        elif self.has_a_column_for_each_class:
            named = [Named(ALL_CLASSES, _ALL_COLUMNS), *map(Named, self.classes, self.score)]
            shared = shared[len(scores) :]
        of_each = (ALL_CLASSES, *self.classes) if self.classes else ("",)
        named += [Named(head, name) for name in shared for head in of_each]
        return {each.model: each for each in named}

    @cached_property
    def models(self) -> list[str]:
        return [*self.columns]

    @cached_property
    def scored_models(self) -> list[str]:
        return [model for model, named in self.columns.items() if self._is_a_score(named)]

    def named(self, model: str) -> Named:
        if model in self.columns:
            return self.columns[model]
        # A value of `model_column`, whose name may have brackets too.
        for at in reversed(range(len(model)) if self.names else ()):
            if model.startswith(" (", at) and model[:at] in self._first_of_head:
                return Named(model[:at], model[at + 2 : -1])
        return Named(ALL_CLASSES if self.classes else "", model)

    def model_of(self, head: str | None, name: str) -> str:
        """From the two columns of a table."""
        return Named(head, name).model if head and head in self._first_of_head else name

    def renamed(self, model: str, then: "Heads") -> str:
        """A model of a run that had other heads."""
        head, name = then.named(model)
        return self.model_of(head or then.first_label, name)

    def is_of_all_classes(self, model: str) -> bool:
        return self.named(model).head == ALL_CLASSES

    def bonferroni_factor(self, model: str) -> int:
        """Whatever is tested of one class is tested of every class."""
        return len(self.classes) if self.classes and not self.is_of_all_classes(model) else 1

    def of_all_classes(self, model: str) -> str:
        """The model that a class's scores are part of."""
        is_a_column = self.has_a_column_for_each_class and not self.is_long
        return _ALL_COLUMNS if is_a_column else self.named(model).name

    def first_of_head(self, model: str) -> str:
        """Of the columns that have this model's labels."""
        return self._first_of_head.get(self.named(model).head, self.first_model)

    def first_of_rows(self, model: str) -> str:
        """Of the columns that have this model's rows, which classes share."""
        return self.first_model if self.classes else self.first_of_head(model)

    @cached_property
    def _first_of_head(self) -> dict[str, str]:
        return {named.head: model for model, named in reversed(self.columns.items())}

    @property
    def has_several_labels(self) -> bool:
        return len(self.label) > 1

    @property
    def has_several_models(self) -> bool:
        """Columns, for one head."""
        return len(self.columns) > len(self._first_of_head)

    @property
    def has_a_column_for_each_class(self) -> bool:
        """Otherwise each `score` is a vector, and a model of its own."""
        return len(self.score) == len(self.classes) > 0

    @property
    def has_exclusive_classes(self) -> bool:
        return bool(self.classes) and not self.is_multi_label

    @property
    def first_label(self) -> str | None:
        return next(iter(self.label), None)

    @property
    def shadow_models(self) -> list[str]:
        """Those whose NULL score is no fault, but a row that they were not asked about."""
        return self.scored_models[1:] if self.baseline else []

    @property
    def paired_challengers(self) -> list[str]:
        return [model for model in self.scored_models[1:] if model not in self.unpaired]

    @property
    def is_long(self) -> bool:
        """Whether each row is of one model, which `model_column` names."""
        return bool(self.model_column) and not self.paired_models

    def column_of(self, model: str) -> str:
        return self.first_of_head(model) if self.is_long else model

    def score_column(self, model: str) -> str:
        """A paired model may have any name, even that of a column which the batch has already."""
        return f"{self.model_column}={model}" if self.paired_models else self.named(model).name

    def has_own_rows(self, model: str) -> bool:
        """Whether it is judged on only some of the input's rows."""
        return bool(self.model_column) or self.has_several_labels or model in self.shadow_models

    def has_scores(self, model: str) -> bool:
        named = self.columns.get(self.column_of(model))
        return named is not None and self._is_a_score(named)

    def _is_a_score(self, named: Named) -> bool:
        return named.head != ALL_CLASSES and named.name != self.prediction

    def has_decisions(self, model: str) -> bool:
        return self.named(self.column_of(model)).name == self.prediction

    @cached_property
    def thresholds(self) -> dict[str | None, tuple[float, ...]]:
        """Of each model or head that has its own, and under None of the rest. Those that flag more first."""
        found: dict[str | None, list[float]] = {}
        for entry in self.threshold:
            model, _, value = entry.rpartition("=") if isinstance(entry, str) else (None, "", entry)
            found.setdefault(model, []).append(float(value))
        found.setdefault(None, [float(value) for value in Settings.threshold])
        return {
            model: tuple(sorted(values, reverse=self.lower_is_positive)) for model, values in found.items()
        }

    def thresholds_of(self, model: str) -> tuple[float, ...]:
        head, name = self.named(model)
        return next(self.thresholds[key] for key in (model, name, head, None) if key in self.thresholds)

    def padded_thresholds(self, model: str) -> tuple[float, ...]:
        """A model with fewer than others repeats its last."""
        own = self.thresholds_of(model)
        return own + own[-1:] * (self.most_thresholds - len(own))

    @property
    def named_models(self) -> dict[str, str]:
        """Each with the setting that names it. Heads are not among them."""
        named = dict.fromkeys(self.thresholds, "threshold") | {self.baseline: "baseline"}
        return {
            self.named(model).name: name for model, name in named.items() if model and model not in self.names
        }

    @property
    def most_thresholds(self) -> int:
        """Every model's counts have room for as many."""
        return max(map(len, self.thresholds.values()))

    @property
    def is_weighted(self) -> bool:
        return bool(self.weight or self.propensity) or self.negatives_kept < 1

    @property
    def has_designs(self) -> bool:
        """Whether intervals are wider than the rows' weights alone would make them."""
        return bool(self.unit or self.propensity)

    @property
    def first_model(self) -> str:
        """Labels that are counted alone go by their column's name."""
        return next(iter(self.models), self.first_label or "")

    @property
    def has_labels(self) -> bool:
        return bool(self.label or self.positives_only)
