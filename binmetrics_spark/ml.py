"""Any of our metrics as a `pyspark.ml` evaluator. Its names are in MLlib's style."""

import math
from typing import Any, Self

from pyspark.ml.evaluation import Evaluator
from pyspark.ml.param import Param, Params, TypeConverters
from pyspark.ml.param.shared import (
    HasLabelCol,
    HasPredictionCol,
    HasProbabilityCol,
    HasRawPredictionCol,
    HasWeightCol,
)
from pyspark.ml.util import DefaultParamsReadable, DefaultParamsWritable
from pyspark.sql import DataFrame

from binmetrics_spark import api
from binmetrics_spark.errors import InputError, SettingsError, quoted, some, suggestion, warn
from binmetrics_spark.metrics import METRICS
from binmetrics_spark.metrics.registry import Metric
from binmetrics_spark.report.model_warnings import range_beyond_probabilities
from binmetrics_spark.report.selection import require_metric
from binmetrics_spark.report.view import View
from binmetrics_spark.settings import Settings

__all__ = ["BinaryEvaluator"]

_MLLIB_NAMES = {"areaUnderROC": "roc_auc", "areaUnderPR": "pr_auc"}
# The parameters that are settings of `evaluate` under another name.
_SETTING_OF = {
    "labelCol": "label",
    "weightCol": "weight",
    "threshold": "threshold",
    "beta": "beta",
    "maxFpr": "max_fpr",
    "groupCol": "group",
    "amountCol": "amount",
    "numClasses": "classes",
}


def _param(name: str, meaning: str, converter: Any) -> "Param[Any]":
    return Param(Params._dummy(), name, meaning, converter)


class BinaryEvaluator(
    Evaluator,
    HasLabelCol,
    HasRawPredictionCol,
    HasProbabilityCol,
    HasPredictionCol,
    HasWeightCol,
    DefaultParamsReadable["BinaryEvaluator"],
    DefaultParamsWritable,
):
    """Stands in for `BinaryClassificationEvaluator`, and takes any of our metrics as `metricName`."""

    metricName = _param("metricName", "areaUnderROC, areaUnderPR or any of ours", TypeConverters.toString)
    numBins = _param("numBins", "0 for exact ranks, else the fewest bins to use", TypeConverters.toInt)
    threshold = _param(
        "threshold", "flag scores from this on, in place of `prediction`", TypeConverters.toFloat
    )
    beta = _param("beta", "how many times more recall counts in f_beta", TypeConverters.toFloat)
    maxFpr = _param("maxFpr", "the limit for partial_auc", TypeConverters.toFloat)
    groupCol = _param("groupCol", "the column for group_auc", TypeConverters.toString)
    amountCol = _param(
        "amountCol", "the column for amount_recall and amount_precision", TypeConverters.toString
    )

    numClasses = _param(
        "numClasses", "for the metrics of class probabilities, such as macro_roc_auc", TypeConverters.toInt
    )

    def __init__(self, **params: Any) -> None:
        super().__init__()
        self._setDefault(metricName="areaUnderROC", numBins=1000)
        self.setParams(**params)

    def setParams(self, **params: Any) -> Self:
        known = [param.name for param in self.params]
        for name in params.keys() - known:
            raise TypeError(f"BinaryEvaluator has no parameter {quoted(name)}.{suggestion(name, known)}")
        if params.get("metricName") is not None:
            _metric_named(params["metricName"])  # now, and not after the first model is fitted
        return self._set(**params)

    def setMetricName(self, value: str) -> Self:
        return self.setParams(metricName=value)

    def getMetricName(self) -> str:
        return str(self.getOrDefault(self.metricName))

    def setNumBins(self, value: int) -> Self:
        return self.setParams(numBins=value)

    def getNumBins(self) -> int:
        return int(self.getOrDefault(self.numBins))

    def setLabelCol(self, value: str) -> Self:
        return self.setParams(labelCol=value)

    def setRawPredictionCol(self, value: str) -> Self:
        return self.setParams(rawPredictionCol=value)

    def setWeightCol(self, value: str) -> Self:
        return self.setParams(weightCol=value)

    def isLargerBetter(self) -> bool:
        metric = _metric_named(self.getMetricName())
        if metric.better == "neither":
            raise SettingsError(f"{metric.name} has no better direction, so it cannot choose a model")
        return metric.better == "higher"

    def _evaluate(self, dataset: DataFrame) -> float:
        metric, given = _metric_named(self.getMetricName()), self.extractParamMap()
        named = {param.name: value for param, value in given.items() if value not in (None, "")}
        settings = {setting: named[name] for name, setting in _SETTING_OF.items() if name in named}
        if metric.needs in ("max_fpr", "group", "amount", "classes") and metric.needs not in settings:
            (name,) = (name for name, setting in _SETTING_OF.items() if setting == metric.needs)
            raise SettingsError(f"{metric.name} needs the parameter `{name}`")
        if "classes" in settings:
            return self._of_all_classes(metric, dataset, settings | {"classes": range(settings["classes"])})
        if metric.kind != "classes":  # or labels of -1 and predictions of 0 would be two classes
            settings |= {"positive": 1, "negative": [0, -1]}
        settings |= self._model(metric, dataset.columns, "threshold" in settings) | self._accuracy(metric)
        view = View(api.evaluate(dataset, unit="", **settings)._tables)  # it shows no interval
        if metric.kind == "threshold" and view.settings.score and "threshold" not in settings:
            _require_probabilities(view, metric)
        return self._value(metric, view)

    def _of_all_classes(self, metric: Metric, dataset: DataFrame, settings: dict[str, Any]) -> float:
        settings |= {"score": self.getProbabilityCol(), "unit": ""} | self._accuracy(metric)
        view = View(api.evaluate(dataset, **settings)._tables)
        if not view.metric(view.heads.first_model, metric.name):
            known = some((row["metric"] for row in view.totals("metrics", view.heads.first_model)), 20)
            raise SettingsError(
                f"{metric.name} is no metric of all classes together. With `numClasses`, use {known}"
            )
        return self._value(metric, view)

    def _model(self, metric: Metric, columns: list[str], has_threshold: bool) -> dict[str, Any]:
        """Raw predictions come last: they are margins or votes, and a tree's do not even rank its rows."""
        suitable = [self.probabilityCol, self.rawPredictionCol]
        if self.getMetricName() in _MLLIB_NAMES:
            suitable = [self.rawPredictionCol]
        elif metric.kind == "classes":
            suitable = [self.predictionCol]
        elif metric.kind == "threshold" and not has_threshold:
            suitable = [self.predictionCol, *suitable]
        names = {param: self.getOrDefault(param) for param in suitable}
        renamed = [param for param, name in names.items() if name != param.name.removesuffix("Col")]
        chosen = [*renamed, *(param for param, name in names.items() if name in columns), suitable[-1]][0]
        if chosen is self.predictionCol:
            return {"score": (), "prediction": names[chosen]}
        return {"score": names[chosen]}

    def _accuracy(self, metric: Metric) -> dict[str, Any]:
        if (bins := self.getNumBins()) < 0:
            raise SettingsError(f"`numBins` is {bins}, but it should be 0 or more")
        if metric.kind not in ("ranking", "means"):
            return {"tolerance": 1}  # no second scan could change it
        return {"bins": max(bins, Settings.bins)} if 0 < bins <= Settings.max_bins else {"exact": True}

    def _value(self, metric: Metric, view: View) -> float:
        """Never NaN, which a validator would take for the best value."""
        if not (row := view.metric(model := view.heads.first_model, metric.name)):
            raise InputError(
                f"{metric.name} is for more than two classes. Use {metric.name.partition('_')[2]}"
            )
        if row["value"] is not None:
            return float(row["value"])
        problem = f"{metric.name} of {model} is undefined: {row['note']}"
        if metric.kind == "threshold" and not view.heads.classes and _decides_nothing(view, model):
            warn("%s. It counts as the worst value", problem)
            return -math.inf if self.isLargerBetter() else math.inf
        raise InputError(problem)


def _metric_named(name: str) -> Metric:
    require_metric(name, _MLLIB_NAMES)
    return METRICS[_MLLIB_NAMES.get(name, name)]


def _require_probabilities(view: View, metric: Metric) -> None:
    """For the default threshold to mean anything."""
    model = view.heads.first_model
    if scores := range_beyond_probabilities(view, model):
        raise SettingsError(f"{model} runs {scores}, so {metric.name} needs the parameter `threshold`")
    warn(
        "%s flags %s from 0.5 on, which may not be your threshold. Set `threshold`, or `predictionCol` for "
        "the model's own decisions",
        metric.name,
        model,
    )


def _decides_nothing(view: View, model: str) -> bool:
    """Whether it gives all rows one class, although there are both. A grid often has such a model."""
    (cells,) = view.totals("confusion", model)
    tp, fp, fn, tn = (cells[name] for name in ("tp", "fp", "fn", "tn"))
    return bool((tp + fn and fp + tn) and not (tp + fp and fn + tn))
