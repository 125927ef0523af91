"""Seeded payments whose hidden labels are known, and what scikit-learn makes of all of them."""

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn import metrics

from tests.labels.chargebacks import day

BLOCKED = {"blocked": "status = 'blocked'", "threshold": 0.1, "engine": "local", "curve_points": 10}
WEIGHTED = BLOCKED | {"propensity": "propensity"}


def payments(rows, let_through, seed=0, blocks_at=0.15, days=1, first_day=0, risk=-5.5):
    """About 1.5% are fraud, and 1.5% would be blocked. `truth` is the label that blocking hides."""
    random = np.random.default_rng(seed)
    z = random.normal(risk, 1.7, rows)
    truth, score = (random.random(rows) < expit(z)).astype(int), expit(random.normal(z, 0.4))
    propensity = np.where(score >= blocks_at, let_through, 1.0)
    is_blocked = random.random(rows) >= propensity
    return pd.DataFrame(
        {
            "id": first_day * rows + np.arange(rows),
            "day": pd.Categorical.from_codes(
                np.arange(rows) * days // rows, [*map(day, first_day + np.arange(days))]
            ),
            "score": score,
            "other": expit(random.normal(z, 0.4)),
            "truth": truth,
            "label": np.where(is_blocked, np.nan, truth),
            "status": pd.Categorical.from_codes(1 * is_blocked, ["allowed", "blocked"]),
            "propensity": propensity,
            "amount": random.lognormal(3, 1, rows),
        }
    )


def values_of(label, score, weight=None, threshold=0.1):
    flagged, weighted = score >= threshold, {"sample_weight": weight}
    tn, fp, fn, tp = np.bincount(2 * np.asarray(label, int) + flagged, weight, 4)
    with np.errstate(invalid="ignore", divide="ignore"):
        of_cells = {"precision": 1.0 * tp / (tp + fp), "recall": tp / (tp + fn), "fpr": fp / (fp + tn)}
    return of_cells | {
        "roc_auc": metrics.roc_auc_score(label, score, **weighted),
        "average_precision": metrics.average_precision_score(label, score, **weighted),
        "positive_rate": np.average(label, weights=weight),
        "brier": np.average((score - label) ** 2, weights=weight),
    }
