"""The evaluator, against MLlib's own and scikit-learn."""

import math

import numpy as np
import pytest
from sklearn import metrics as sk

import binmetrics_spark as bm
from binmetrics_spark.metrics import METRICS

pytestmark = pytest.mark.spark


@pytest.fixture(scope="module")
def evaluator():
    from binmetrics_spark.ml import BinaryEvaluator

    return BinaryEvaluator


@pytest.fixture(scope="module")
def training(spark):
    from pyspark.ml.linalg import Vectors

    random = np.random.default_rng(0)
    features = random.normal(size=(600, 4))
    labels = features @ [1.5, -0.7, 0.4, 0] + random.logistic(size=600) > 1
    columns = zip(map(Vectors.dense, features), labels * 1.0, random.uniform(0.5, 2, 600), strict=True)
    rows = [
        (vector, float(label), float(weight), row % 3) for row, (vector, label, weight) in enumerate(columns)
    ]
    return spark.createDataFrame(rows, ["features", "label", "w", "user"]).coalesce(1).localCheckpoint()


@pytest.fixture(scope="module")
def scored(training):
    """By a model whose raw predictions are logits, and whose own threshold is not 0.5."""
    from pyspark.ml.classification import LogisticRegression

    return LogisticRegression(maxIter=3, threshold=0.3).fit(training).transform(training).localCheckpoint()


@pytest.fixture(scope="module")
def known(scored):
    rows = scored.select("label", "probability", "prediction", "w", "user").collect()
    return np.transpose([(label, probability[1], *rest) for label, probability, *rest in rows])


@pytest.mark.slow
def test_a_cross_validator_picks_the_same_model_and_is_saved_with_it(evaluator, training, tmp_path):
    from pyspark.ml.classification import LogisticRegression
    from pyspark.ml.evaluation import BinaryClassificationEvaluator
    from pyspark.ml.tuning import CrossValidator, CrossValidatorModel

    model = LogisticRegression(maxIter=4, elasticNetParam=1)
    grid = [{model.regParam: strength} for strength in (0.15, 0.001, 0.08)]
    common = {"estimator": model, "estimatorParamMaps": grid, "numFolds": 2, "seed": 1, "parallelism": 3}
    ours, theirs = (
        CrossValidator(evaluator=kind(numBins=0, weightCol="w"), **common).fit(training)
        for kind in (evaluator, BinaryClassificationEvaluator)
    )
    assert ours.avgMetrics == pytest.approx(theirs.avgMetrics, abs=1e-12)
    assert len(set(ours.avgMetrics)) == 3
    assert ours.bestModel.getRegParam() == theirs.bestModel.getRegParam() == 0.001
    assert training.sparkSession.conf.get("spark.sql.execution.arrow.maxRecordsPerBatch", None) is None
    ours.save(str(tmp_path / "model"))
    loaded = CrossValidatorModel.load(str(tmp_path / "model")).getEvaluator()
    assert (type(loaded), loaded.getNumBins(), loaded.getWeightCol()) == (evaluator, 0, "w")


def test_it_has_the_parameters_and_the_areas_of_mllibs(evaluator, scored):
    from pyspark.ml.evaluation import BinaryClassificationEvaluator

    ours, theirs = evaluator(weightCol=None), BinaryClassificationEvaluator()
    defaults = [
        {param.name: value for param, value in each.extractParamMap().items()} for each in (ours, theirs)
    ]
    assert defaults[0].items() >= defaults[1].items()
    assert [name for name in dir(theirs) if not name.startswith("_") and not hasattr(ours, name)] == []
    found = [each.evaluate(scored, {each.metricName: "areaUnderPR"}) for each in (ours, theirs.setNumBins(0))]
    assert found[0] == pytest.approx(found[1], abs=1e-12)


def test_each_metric_takes_the_column_that_suits_it(evaluator, scored, known, tmp_path):
    label, probability, prediction, weight, user = known
    evaluator(metricName="f_beta", beta=3, threshold=0.6).save(str(tmp_path / "saved"))
    by_user = [sk.roc_auc_score(label[user == each], probability[user == each]) for each in range(3)]
    for ours, expected in (
        (evaluator(metricName="log_loss"), sk.log_loss(label, probability)),
        (evaluator(metricName="f1"), sk.f1_score(label, prediction)),
        (evaluator(metricName="f1", rawPredictionCol="probability"), sk.f1_score(label, probability >= 0.5)),
        (evaluator.load(str(tmp_path / "saved")), sk.fbeta_score(label, probability >= 0.6, beta=3)),
        (evaluator(metricName="group_auc", groupCol="user"), np.mean(by_user)),
        (
            evaluator(metricName="amount_recall", amountCol="w"),
            sk.recall_score(label, prediction, sample_weight=weight),
        ),
    ):
        assert ours.evaluate(scored) == pytest.approx(expected, abs=1e-12), ours.getMetricName()


def test_renamed_columns_and_labels_of_minus_one_change_nothing(evaluator, scored, known):
    label, probability, prediction, *_ = known
    other = scored.selectExpr(
        "2 * label - 1 AS label", "prediction AS guess", "probability AS p", "w AS prediction"
    )
    names = {"predictionCol": "guess", "probabilityCol": "p"}
    found = [evaluator(metricName=name, **names).evaluate(other) for name in ("accuracy", "brier")]
    assert found == pytest.approx(
        [sk.accuracy_score(label, prediction), sk.brier_score_loss(label, probability)]
    )


def test_our_ranking_metrics_do_not_go_by_a_trees_leaf_counts(evaluator, spark):
    leaves = [(1.0, [1.0, 9.0], [0.1, 0.9]), (0.0, [80.0, 20.0], [0.8, 0.2])]
    scored = spark.createDataFrame(leaves, ["label", "rawPrediction", "probability"])
    assert [evaluator(metricName=name).evaluate(scored) for name in ("roc_auc", "areaUnderROC")] == [1, 0]


def test_it_knows_each_direction(evaluator):
    directed = [name for name, metric in METRICS.items() if metric.better != "neither"]
    assert {name for name in directed if not evaluator(metricName=name).isLargerBetter()} == {
        *("log_loss", "brier", "normalized_entropy", "ece", "equal_error_rate", "fpr", "fnr")
    }
    with pytest.raises(bm.SettingsError, match="cannot choose a model"):
        evaluator(metricName="calibration_ratio").isLargerBetter()


def test_an_undefined_value_never_wins(evaluator, scored):
    assert evaluator(metricName="precision", threshold=2).evaluate(scored) == -math.inf
    with pytest.raises(bm.InputError, match="only one class"):
        evaluator().evaluate(scored.where("label = 0"))


def test_margins_are_not_taken_for_probabilities(evaluator, scored):
    margins = scored.select("label", "rawPrediction")
    with pytest.raises(bm.SettingsError, match="needs the parameter `threshold`"):
        evaluator(metricName="recall").evaluate(margins)
    with pytest.raises(bm.InputError, match=r"outside \[0, 1\]"):
        evaluator(metricName="brier").evaluate(margins)


def test_mistakes_are_named_before_any_scan(evaluator, scored):
    with pytest.raises(bm.SettingsError, match='Did you mean "areaUnderROC"'):
        evaluator(metricName="areaUnderRoc")
    with pytest.raises(TypeError, match='Did you mean "labelCol"'):
        evaluator(labelcol="y")
    with pytest.raises(bm.SettingsError, match="needs the parameter `maxFpr`"):
        evaluator(metricName="partial_auc").evaluate(scored)


def test_mllibs_probabilities_of_three_classes_work_as_they_are(evaluator, training):
    from pyspark.ml.classification import LogisticRegression

    of_three = training.withColumn("label", training.label * (1 + training.user % 2))
    scored = LogisticRegression(maxIter=3).fit(of_three).transform(of_three).localCheckpoint()
    labels, scores = map(np.array, zip(*scored.select("label", "probability").collect(), strict=True))
    found = evaluator(metricName="macro_roc_auc", numClasses=3).evaluate(scored)
    assert found == pytest.approx(sk.roc_auc_score(labels, scores, multi_class="ovr"))
    with pytest.raises(bm.SettingsError, match="needs the parameter `numClasses`"):
        evaluator(metricName="top_2_accuracy").evaluate(scored)
    with pytest.raises(bm.SettingsError, match="roc_auc is no metric of all classes together"):
        evaluator(numClasses=3).evaluate(scored)
