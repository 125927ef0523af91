"""Expected values from scikit-learn, or from the definitions, one row at a time."""

import numpy as np
from sklearn import metrics as sk


def ranking_metrics(labels, scores, weights=None, max_fpr=0.1):
    # Ranks, because scikit-learn subtracts scores, which overflows for huge ones.
    rows = {"y_true": labels, "y_score": np.unique(scores, return_inverse=True)[1], "sample_weight": weights}
    fpr, tpr, _ = sk.roc_curve(**rows)
    precision, recall, _ = sk.precision_recall_curve(*list(rows.values())[:2], sample_weight=weights)
    precision[-1] = precision[-2]  # MLlib's starting point
    area = sk.roc_auc_score(**rows)
    return {
        "roc_auc": area,
        "gini": 2 * area - 1,
        "average_precision": sk.average_precision_score(**rows),
        "pr_auc": sk.auc(recall, precision),
        "ks": np.abs(tpr - fpr).max(),
        "equal_error_rate": np.interp(1, tpr + fpr, fpr),
        "partial_auc": sk.roc_auc_score(**rows, max_fpr=max_fpr),
    }


def pair_outcomes(labels, scores):
    """Positives x negatives: 1 for a pair ranked correctly, a half for a tie."""
    positives, negatives = scores[labels == 1][:, None], scores[labels == 0]
    return (positives > negatives) + (positives == negatives) / 2


def delong_variance(outcomes):
    return sum(outcomes.mean(axis).var(ddof=1) / outcomes.shape[1 - axis] for axis in (0, 1))


def counts_at(threshold, labels, scores, weights=None):
    weights = np.ones(len(labels)) if weights is None else weights
    flagged, positive = scores >= threshold, labels == 1
    cells = {
        "tp": flagged & positive,
        "fp": flagged & ~positive,
        "fn": ~flagged & positive,
        "tn": ~flagged & ~positive,
    }
    return {name: weights[rows].sum() for name, rows in cells.items()}
