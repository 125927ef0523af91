"""What is asked of the rows: which are positive, what they weigh, and the models with their thresholds."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from binmetrics_spark.settings import Settings


@dataclass(frozen=True)
class Heads:
    """One binary question: which rows are positive, what they weigh, and the models with their thresholds."""

    label: str | None
    positive: tuple[str, ...]
    negative: tuple[str, ...]
    positives_only: bool
    distinct_classes: tuple[str, ...]
    weight: str | None
    weight_kind: str
    negatives_kept: float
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

    @property
    def models(self) -> list[str]:
        """Those that are columns: of scores, then of logged decisions."""
        return [*self.scored_models, *filter(None, [self.prediction])]

    @property
    def scored_models(self) -> list[str]:
        """The baseline comes first."""
        return sorted(self.paired_models or self.score, key=lambda model: model != self.baseline)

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
        return self.first_model if self.is_long else model

    def score_column(self, model: str) -> str:
        """A paired model may have any name, even that of a column which the batch has already."""
        return f"{self.model_column}={model}" if self.paired_models else model

    def has_own_rows(self, model: str) -> bool:
        """Whether it is judged on only some of the input's rows."""
        return bool(self.model_column) or model in self.shadow_models

    def has_scores(self, model: str) -> bool:
        return self.column_of(model) in self.scored_models

    @cached_property
    def thresholds(self) -> dict[str | None, tuple[float, ...]]:
        """Of each model that has its own, and under None of the others. Those that flag more come first."""
        found: dict[str | None, list[float]] = {}
        for entry in self.threshold:
            model, _, value = entry.rpartition("=") if isinstance(entry, str) else (None, "", entry)
            found.setdefault(model, []).append(float(value))
        found.setdefault(None, [float(value) for value in Settings.threshold])
        return {
            model: tuple(sorted(values, reverse=self.lower_is_positive)) for model, values in found.items()
        }

    def thresholds_of(self, model: str) -> tuple[float, ...]:
        return self.thresholds.get(model, self.thresholds[None])

    def padded_thresholds(self, model: str) -> tuple[float, ...]:
        """A model with fewer than others repeats its last."""
        own = self.thresholds_of(model)
        return own + own[-1:] * (self.most_thresholds - len(own))

    @property
    def named_models(self) -> dict[str, str]:
        """Each with the setting that names it."""
        named = dict.fromkeys(self.thresholds, "threshold") | {self.baseline: "baseline"}
        return {model: name for model, name in named.items() if model}

    @property
    def most_thresholds(self) -> int:
        """Every model's counts have room for as many."""
        return max(map(len, self.thresholds.values()))

    @property
    def is_weighted(self) -> bool:
        return bool(self.weight) or self.negatives_kept < 1

    @property
    def first_model(self) -> str:
        """Labels that are counted alone go by their column's name."""
        return next(iter(self.models), self.label or "")

    @property
    def has_labels(self) -> bool:
        return bool(self.label or self.positives_only)
