"""A seeded log with a row for each request and model, and what pandas and scikit-learn make of it."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn import metrics

from tests.labels.chargebacks import arrow, day
from tests.support.files import write

LONG = {"model_column": "version"}
PAIRED = LONG | {"id": "id", "baseline": "v1"}


def requests(rows=600, days=3, seed=0):
    """v1 scores every request, and v2 about half of them."""
    random = np.random.default_rng(seed)
    z = random.normal(-0.5, 1.5, rows)
    return pd.DataFrame(
        {
            "id": np.arange(rows),
            "day": [day(index) for index in np.arange(rows) * days // rows],
            "label": (random.random(rows) < expit(z)).astype(int),
            "age": pd.array(
                np.where(random.random(rows) < 0.1, None, random.integers(10, 80, rows)), "Int64"
            ),
            "country": random.choice(["DE", "FR", "US"], rows),
            "amount": random.lognormal(3, 1, rows),
            "weight": random.uniform(0.5, 3, rows),
            "v1": expit(random.normal(z, 1)).round(2),
            "v2": np.where(random.random(rows) < 0.5, expit(random.normal(z, 0.5)), np.nan),
        }
    )


def long_form(wide, models=("v1", "v2")):
    others = [name for name in wide if name not in models]
    return (
        wide.melt(others, list(models), "version", "score")
        .dropna(subset="score")
        .sample(frac=1, random_state=0)
    )


def write_log(folder, rows, by=("day",)):
    for values, part in rows.groupby(list(by)):
        path = "/".join(f"{name}={value}" for name, value in zip(by, values, strict=True))
        write(folder / path / "part-0.parquet", arrow(part.drop(columns=list(by))))
    return folder


def expected_values(rows, threshold, settings):
    """Of rows of one model."""
    label, score = rows.label.to_numpy(), rows.score.to_numpy()
    weight = rows.weight.to_numpy() if settings.get("weight") else np.ones(len(rows))
    weight = weight / np.where(label, 1, settings.get("negatives_kept", 1))
    sign = -1 if settings.get("lower_is_positive") else 1
    flagged, weighted = sign * score >= sign * threshold, {"sample_weight": weight}
    values = {
        "roc_auc": metrics.roc_auc_score(label, sign * score, **weighted),
        "average_precision": metrics.average_precision_score(label, sign * score, **weighted),
        "precision": metrics.precision_score(label, flagged, **weighted),
        "recall": metrics.recall_score(label, flagged, **weighted),
        "positive_rate": np.average(label, weights=weight),
    }
    if settings.get("amount"):
        money = {"sample_weight": weight * rows.amount}
        values["amount_precision"] = metrics.precision_score(label, flagged, **money)
        values["amount_recall"] = metrics.recall_score(label, flagged, **money)
    if sign > 0:
        odds = score * settings.get("negatives_kept_in_training", 1)
        probability = odds / (odds + 1 - score)
        values["log_loss"] = metrics.log_loss(label, probability, **weighted)
        values["brier"] = metrics.brier_score_loss(label, probability, **weighted)
        values["calibration_ratio"] = weight @ probability / (weight @ label)
    return values


def assert_values(found, expected):
    """`found` holds one group's rows of `metrics`."""
    values = dict(zip(found.metric, found.value, strict=True))
    assert {name: values[name] for name in expected} == pytest.approx(expected, rel=1e-10)
    for name in ("log_loss", "amount_recall"):
        assert (name in values) == (name in expected)
