"""A model of 20 features, some correlated and four of them ignored, and what can go wrong with them."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
from scipy.special import expit, ndtr

import binmetrics_spark as bm
from tests.drift.simulation import day
from tests.support import jobs

NORMAL, AMOUNTS, TEXTS = ([f"x{at}" for at in part] for part in (range(10), range(10, 15), range(15, 20)))
FEATURES = [*NORMAL, *AMOUNTS, *TEXTS]
# x3 and x13 are correlated with features that the model uses, and x9 and x19 are not.
IGNORED = ["x3", "x9", "x13", "x19"]
STRONG = ["x0", "x1", "x4", "x7", "x10", "x11", "x15", "x16"]
_CORRELATED = [("x0", "x1", "x2", "x3", "x15"), ("x4", "x5", "x10"), ("x11", "x12", "x13", "x16")]
_WEIGHTS = {name: 0.0 if name in IGNORED else 0.55 if name in STRONG else 0.15 for name in FEATURES}
_WEIGHTS |= {"x1": -0.55, "x5": -0.15, "x11": -0.55}
COUNTRIES = ["BR", "DE", "US"]
FAULTS = ("null", "times 100", "stuck", "new category", "outcome")
DAYS, FAULTY_DAYS = 17, 3


class Fault(NamedTuple):
    kind: str
    feature: str = ""
    days: int = FAULTY_DAYS  # the last so many


def planted(kind, seed):
    choices = {"new category": TEXTS, "null": FEATURES, "stuck": FEATURES}.get(kind, [*NORMAL, *AMOUNTS])
    choices = [name for name in choices if name in STRONG or kind == "outcome"]
    return Fault(kind, choices[seed % len(choices)])


def harmless(seed, days=None):
    """Of a feature that the model ignores. It began up to ten days ago."""
    random = np.random.default_rng([seed, 1])
    feature = random.choice(IGNORED)
    kinds = ["null", "stuck", *(["new category"] if feature in TEXTS else ["times 100", "shift"])]
    return Fault(str(random.choice(kinds)), str(feature), days or int(random.integers(1, 11)))


def log(seed, *faults, rows=9_000, days=DAYS, level=-3.2, labels=True) -> pa.Table:
    """Every feature's level varies from day to day. The labels follow the true values."""
    random, size = np.random.default_rng(seed), rows * days
    today, country = np.repeat(np.arange(days), rows), random.integers(len(COUNTRIES), size=size)
    latent = {name: random.normal(size=size) + random.normal(0, 0.02, days)[today] for name in FEATURES}
    for names in _CORRELATED:
        common = random.normal(size=size)
        latent |= {name: 0.6**0.5 * common + 0.4**0.5 * latent[name] for name in names}
    for fault in (fault for fault in faults if fault.kind == "population"):
        # Its correlates move with it, as they do when the traffic changes.
        for name in next((names for names in _CORRELATED if fault.feature in names), [fault.feature]):
            latent[name] += (1.5 if name == fault.feature else 0.9) * (today >= days - fault.days)
    values = {name: _observed(name, z) for name, z in latent.items()}
    for name in FEATURES[::3]:
        values[name][random.random(size) < 0.01] = np.nan
    truth, extra = level + _logits(values) + random.normal(0, 0.05, days)[today], np.zeros(size)
    for kind, name, last in faults:
        is_faulty = today >= days - last
        if kind == "null":
            values[name][is_faulty & (country == 0) & (random.random(size) < 0.97)] = np.nan
        elif kind == "times 100":
            values[name][is_faulty] *= 100
        elif kind == "stuck":
            values[name][is_faulty] = _observed(
                name, np.array([random.choice([-1, 1]) * random.uniform(1, 2)])
            )
        elif kind == "shift":
            values[name][is_faulty] = _observed(name, latent[name][is_faulty] + 0.7)
        elif kind == "new category":
            values[name][is_faulty & (random.random(size) < 0.5)] = 9
        elif kind == "outcome":
            rank, start = ndtr(latent[name]), random.uniform(0, 0.8)
            truth += 2.3 * (is_faulty & (start < rank) & (rank < start + 0.2))
        elif kind == "rate":
            truth += np.log(2.5) * is_faulty
        elif kind == "missed":
            truth[is_faulty & (random.random(size) < 0.08)] = 30
        elif kind == "model":
            extra += 0.8 * is_faulty
    columns = {name: _column(name, values[name]) for name in FEATURES}
    columns |= {"score": expit(level + _logits(values) + extra), "country": pa.array(COUNTRIES).take(country)}
    columns |= {"label": random.random(size) < expit(truth)} if labels else {}
    return pa.table(columns | {"day": pa.array([*map(day, range(days))]).take(today)})


def _observed(name, z):
    if name in TEXTS:
        return np.searchsorted([-1.2, -0.4, 0.3, 1.0], z).astype(float)
    return np.exp(4 + z).round(2) if name in AMOUNTS else z.copy()


def _logits(values):
    """A NULL, and a category that the model does not know, count as a low value."""

    def term(name, x):
        z = np.where(x == 9, np.nan, (x - 2) * 0.75) if name in TEXTS else x
        z = np.log(np.maximum(x, 0.01)) - 4 if name in AMOUNTS else z
        return _WEIGHTS[name] * np.nan_to_num(np.clip(z, -4, 4), nan=-2.5 if name in TEXTS else -1.5)

    return sum(term(name, x) for name, x in values.items())


def _column(name, values):
    if name not in TEXTS:
        return pa.array(values, from_pandas=True)
    return pa.array([*"abcde", *"????", "new"]).take(pa.array(values, from_pandas=True).cast(pa.int64()))


def settings_for(table, **settings):
    label = "label" if "label" in table.column_names else ""
    usual = {"label": label, "period": "day", "segment": "country", "threshold": 0.1, "engine": "local"}
    return usual | {"feature": [name for name in FEATURES if name in table.column_names]} | settings


def monitored(table, **settings) -> bm.Result:
    settings = settings_for(table, **settings)
    evaluation = bm.evaluate(table, **jobs.settings_of("evaluate", settings))
    return bm.monitor(evaluation, **jobs.settings_of("monitor", settings))


def incidents(table, **settings) -> list[dict]:
    return monitored(table, **settings).to_arrow("incidents").to_pylist()
