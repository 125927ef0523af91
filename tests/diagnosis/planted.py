"""Calibrated predictions with ten features, some slices much harder than others, and faults to plant."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
from scipy.special import expit, logit

import binmetrics_spark as bm

NAMES = {
    "country": [f"c{index}" for index in range(12)],
    "device": ["android", "ios", "web", "tv"],
    "channel": ["ads", "direct", "mail", "partner", "search"],
    "browser": [f"b{index}" for index in range(20)],
    "plan": ["free", "basic", "pro"],
}
FEATURES = [*NAMES, "amount", "age", "hour", "tenure", "distance"]
FAULTS = ("too high", "too low", "badly ordered")


class Log(NamedTuple):
    columns: dict
    logits: np.ndarray  # the true ones

    @property
    def table(self):
        coded = {name: pa.array(names).take(self.columns[name]) for name, names in NAMES.items()}
        return pa.table(self.columns | coded)


def calibrated(rows, seed, level=-4.0):
    """In one country and for small amounts the scores tell almost nothing, and TVs have many positives."""
    random = np.random.default_rng(seed)
    columns = {name: random.integers(len(names), size=rows, dtype=np.int8) for name, names in NAMES.items()}
    columns |= {
        "amount": random.lognormal(3 + 0.2 * columns["plan"], 1).round(2),
        "age": random.integers(18, 90, rows, np.int32),
        "hour": random.integers(24, size=rows, dtype=np.int32),
        "tenure": random.exponential(300, rows),
        "distance": random.normal(0, 1, rows),
    }
    is_hard = (columns["country"] == 3) | (columns["amount"] < 5)
    signal = random.normal(size=rows) + 0.3 * columns["distance"]
    logits = level + np.where(is_hard, 0.1, 1.5) * signal + 2.0 * (columns["device"] == 3)
    label = (random.random(rows) < expit(logits)).astype(np.int8)
    return Log(columns | {"label": label, "score": expit(logits)}, logits)


def planted(log, where, fault, ratio=2.0):
    logits = log.logits.copy()
    if fault == "badly ordered":
        logits[where] = np.random.default_rng(0).permutation(logits[where])
    else:
        logits[where] += np.log(ratio) * (1 if fault == "too high" else -1)
    return log._replace(columns=log.columns | {"score": expit(logits)})


def one_percent(log, seed):
    """The features of a pair of conditions, and their rows. No range ends at a round share or number."""
    columns = log.columns

    def top(name, share):
        return columns[name] >= np.quantile(columns[name], 1 - share)

    return [
        ({"country", "amount"}, lambda: (columns["country"] == 5) & top("amount", 0.12)),
        ({"browser", "channel"}, lambda: (columns["browser"] == 7) & (columns["channel"] == 1)),
        ({"tenure", "distance"}, lambda: top("tenure", 0.077) & top("distance", 0.13)),
        ({"channel", "age"}, lambda: (columns["channel"] == 3) & (abs(columns["age"] - 41.5) < 2)),
    ][seed % 4]


def advertisers(rows, seed, as_text=True, ratio=1.6):
    """2,000 of very unequal size. The scores of three of middling size are too high."""
    random = np.random.default_rng(seed)
    shares = 1 / np.arange(1, 2001)
    advertiser = random.choice(2000, rows, p=shares / shares.sum())
    chance = expit(random.normal(-3.5, 0.8, rows) + random.normal(0, 0.3, 2000)[advertiser])
    faulty = [14, 22, 31]
    score = expit(logit(chance) + np.log(ratio) * np.isin(advertiser, faulty))
    names = [f"a{index}" for index in range(2000)] if as_text else random.permutation(90_000)[:2000].tolist()
    columns = {"label": random.random(rows) < chance, "score": score, "hour": random.integers(24, size=rows)}
    return pa.table(columns | {"advertiser": pa.array(names).take(advertiser)}), [names[at] for at in faulty]


def spots_of(source, **settings):
    return bm.diagnose(source, **{"engine": "local"} | settings).to_arrow("weak_spots").to_pylist()
