"""A log in which users repeat, and the true values of its metrics."""

from functools import cache

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy.special import expit
from sklearn import metrics as sk

import binmetrics_spark as bm

THRESHOLD, MAX_FPR = 0.3, 0.1


def repeated_users(random, users, most_rows=300):
    """`old` and `new` are equally good."""
    user = np.repeat(np.arange(users), np.minimum(random.zipf(1.7, users), most_rows))

    def normal(of_user, of_row):
        return random.normal(0, of_user, users)[user] + random.normal(0, of_row, len(user))

    z = normal(1, 0.7) - 2
    return {
        "user": user,
        "label": (random.random(len(z)) < expit(z)).astype(np.int8),
        "old": expit(z + normal(0.8, 0.4)),
        "new": expit(z + normal(0.8, 0.4)),
        "amount": np.exp(normal(0.5, 0.5)),
    }


def samples(seed, count, users, most_rows=300):
    """Side by side in one log, each a value of `sample`, with users of its own."""
    rows = repeated_users(np.random.default_rng(seed), count * users, most_rows)
    return rows | {"sample": rows["user"] // users}


def down_sampled(rows, seed):
    """A third of the negatives are kept, and weigh 3."""
    kept = (rows["label"] == 1) | (np.random.default_rng(seed).random(len(rows["label"])) < 1 / 3)
    return {name: values[kept] for name, values in (rows | {"w": 3.0 - 2 * rows["label"]}).items()}


def with_late_labels(rows, seed):
    """A third of the labels have not come."""
    is_late = np.random.default_rng(seed).random(len(rows["label"])) < 1 / 3
    return rows | {"label": pa.array(rows["label"], mask=is_late)}


def group_auc(user, labels, scores, weights=1.0):
    """From ranks. Within a user and class the weights must be equal."""
    rows = pd.DataFrame({"user": user, "y": labels, "w": weights})
    rows["ranks"] = pd.Series(scores).groupby(rows.user).rank() * rows.y
    of = rows.groupby("user").agg(n=("y", "size"), p=("y", "sum"), ranks=("ranks", "sum"), w=("w", "sum"))
    of = of[(of.p > 0) & (of.p < of.n)]
    return np.average((of.ranks - of.p * (of.p + 1) / 2) / of.p / (of.n - of.p), weights=of.w)


@cache
def true_values(most_rows=300):
    """By scikit-learn, from a million users; or from ten million, if each has one row."""
    rows = repeated_users(np.random.default_rng(2**20), 10**6 if most_rows > 1 else 10**7, most_rows)
    labels, scores, amounts = rows["label"], rows["old"], rows["amount"]
    flags, rate = (scores >= THRESHOLD).astype(np.int8), labels.mean()
    tn, fp, fn, tp = np.bincount(2 * labels + flags)
    cells, weights = ([0, 0, 1, 1], [0, 1, 0, 1]), {"sample_weight": [tn, fp, fn, tp]}
    (fpr, tpr, _), (precisions, recalls, _) = (
        sk.roc_curve(labels, scores),
        sk.precision_recall_curve(labels, scores),
    )
    found = {
        "accuracy": sk.accuracy_score(*cells, **weights),
        "precision": tp / (tp + fp),
        "recall": tp / (tp + fn),
        "f1": sk.f1_score(*cells, **weights),
        "f_beta": sk.fbeta_score(*cells, beta=2, **weights),
        "specificity": tn / (tn + fp),
        "fpr": fp / (tn + fp),
        "fnr": fn / (tp + fn),
        "npv": tn / (tn + fn),
        "balanced_accuracy": sk.balanced_accuracy_score(*cells, **weights),
        "mcc": sk.matthews_corrcoef(*cells, **weights),
        "cohen_kappa": sk.cohen_kappa_score(*cells, **weights),
        "predicted_positive_rate": flags.mean(),
        "flagged_rate": flags.mean(),
        "amount_recall": amounts @ (labels * flags) / (amounts @ labels),
        "amount_precision": amounts @ (labels * flags) / (amounts @ flags),
        "roc_auc": sk.auc(fpr, tpr),
        "gini": 2 * sk.auc(fpr, tpr) - 1,
        "average_precision": -np.diff(recalls) @ precisions[:-1],
        "pr_auc": sk.auc(recalls, precisions),
        "ks": np.abs(tpr - fpr).max(),
        "equal_error_rate": fpr[np.abs(tpr + fpr - 1).argmin()],
        "partial_auc": sk.roc_auc_score(labels, scores, max_fpr=MAX_FPR),
        "log_loss": sk.log_loss(labels, scores),
        "brier": sk.brier_score_loss(labels, scores),
        "calibration_ratio": scores.mean() / rate,
        "ece": np.abs(np.bincount((scores * 10).astype(int), scores - labels)).sum() / len(labels),
        "positive_rate": rate,
        "majority_accuracy": 1 - rate,
    }
    found["normalized_entropy"] = found["log_loss"] / sk.log_loss(
        [0, 1], [rate] * 2, sample_weight=[1 - rate, rate]
    )
    if most_rows > 1:
        found["group_auc"] = group_auc(rows["user"], labels, scores)
    return found


def intervals_of(rows, **settings):
    """A row of `metrics` for each sample and metric."""
    settings |= {"threshold": THRESHOLD, "max_fpr": MAX_FPR, "amount": "amount", "curve_points": 10}
    result = bm.evaluate(pa.table(rows), engine="local", score="old", segment="sample", **settings)
    return result.to_pandas("metrics").query("segment != 'all'")


def coverage(found, truths):
    """For each metric, the share of the intervals that were given which hold the truth."""
    given = found[found.metric.isin(truths) & found.ci_lower.notna()]
    truth = given.metric.map(truths)
    return ((given.ci_lower <= truth) & (truth <= given.ci_upper)).groupby(given.metric).mean()


def as_arms(rows):
    """An A/B test: every other user is served by the new model."""
    is_new = rows["user"] % 2 == 1
    served = {"version": np.where(is_new, "new", "old"), "score": np.where(is_new, rows["new"], rows["old"])}
    return {name: values for name, values in rows.items() if name not in ("old", "new")} | served


def false_winners(rows, is_paired, **settings):
    """For each metric, the share of the samples in which two equally good models differ at p < 0.05."""
    models = {"score": ["old", "new"]} if is_paired else {"model_column": "version", "baseline": "old"}
    table = pa.table(rows if is_paired else as_arms(rows))
    result = bm.compare(table, engine="local", segment="sample", threshold=THRESHOLD, **models, **settings)
    found = result.to_pandas("comparison").query("segment != 'all'")
    assert (found.paired == is_paired).all()
    return (found.p_value < 0.05).groupby(found.metric).mean()


def days_of_users(seed, days, users, segments, returning=0.0, odds=1.0):
    """Each segment has so many users a day, of whom that share comes every day. `odds` is of the last day."""
    random, size = np.random.default_rng(seed), users * segments
    regular, levels = np.arange(size) < returning * size, random.normal(size=(2, size))
    sizes, parts = np.minimum(random.zipf(1.7, size), 300), []
    for day in range(days):
        own = np.where(regular, levels, random.normal(size=(2, size)))
        user = np.repeat(np.arange(size), np.where(regular, sizes, np.minimum(random.zipf(1.7, size), 300)))
        z = own[0, user] + random.normal(-2, 0.7, len(user))
        rows = {
            "day": np.full(len(user), np.datetime64("2026-01-05") + day),
            "user": user + size * day * ~regular[user],
            "shop": user % segments,
            "label": random.random(len(z)) < expit(z + np.log(odds) * (day == days - 1)),
            "score": expit(z + 0.8 * own[1, user] + random.normal(0, 0.4, len(z))),
        }
        parts.append(pa.table(rows))
    return pa.concat_tables(parts)


def calibrated_users(seed, users, odds=1.0):
    """Scores that are right on average, but miss each user's own risk. `odds` is that of one country."""
    random = np.random.default_rng(seed)
    user = np.repeat(np.arange(users), np.minimum(random.zipf(1.7, users), 300))
    rows = {"user": user, "score": expit(random.normal(-2.5, 0.7, len(user))) * 0.4}
    rows |= {name: random.integers(size, size=users)[user] for name, size in (("country", 8), ("age", 60))}
    risk = random.choice([0.25, 1.75], users)[user] * np.where(rows["country"] == 3, odds, 1)
    return pa.table(
        rows
        | {
            "hour": random.integers(24, size=len(user)),
            "label": random.random(len(user)) < rows["score"] * risk,
        }
    )
