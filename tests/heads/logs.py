"""Logs of an ads model with two labels, and of a moderation model with five classes."""

from types import SimpleNamespace

import numpy as np
import pyarrow as pa
from scipy.special import expit, softmax

from binmetrics_spark.tables.reading import kept
from binmetrics_spark.tables.schemas import EVALUATION
from tests.support.files import assert_same_tables

ADS = {"label": ["click", "conversion"], "score": ["p_click", "p_conversion"]}
CLASSES = ["safe", "spam", "hate", "scam", "adult"]
SHARES = np.array([0.6, 0.15, 0.1, 0.1, 0.05])
MODERATION = {"label": "kind", "score": "probability", "classes": CLASSES}


def vectors(table):
    return pa.FixedSizeListArray.from_arrays(pa.array(table.ravel()), table.shape[1]).cast(
        pa.list_(pa.from_numpy_dtype(table.dtype))
    )


def _context(random, rows):
    return {
        "country": random.choice(["BR", "DE", "US"], rows),
        "weight": random.uniform(0.5, 3, rows),
        "user": random.integers(rows // 5 + 1, size=rows),
        "version": random.choice(["v1", "v2 (new)"], rows),
    }


def ads(rows, seed=0, conversion_odds=1.0):
    """A conversion is NULL without a click."""
    random = np.random.default_rng(seed)
    p_click, p_conversion = expit(random.normal(-1, 1.5, (2, rows)))
    click = random.random(rows) < p_click
    odds = conversion_odds * p_conversion / (1 - p_conversion)
    conversion = pa.array(random.random(rows) < odds / (1 + odds), mask=~click)
    columns = {"click": click, "conversion": conversion, "p_click": p_click, "p_conversion": p_conversion}
    return pa.table(columns | _context(random, rows))


def posts(rows, seed=0, shares=SHARES, signal=2.0):
    """The model is calibrated for `SHARES`, and its likeliest class is the logged decision."""
    random = np.random.default_rng(seed)
    kind = random.choice(len(CLASSES), rows, p=shares / shares.sum())
    evidence = random.normal(size=(rows, len(CLASSES))) + signal * np.eye(len(CLASSES))[kind]
    probability = softmax(2 * evidence + np.log(SHARES), axis=1)
    columns = {"kind": np.array(CLASSES)[kind], "probability": vectors(probability)}
    columns["decision"] = np.array(CLASSES)[probability.argmax(axis=1)]
    columns |= {f"p_{name}": probability[:, at] for at, name in enumerate(CLASSES)}
    return pa.table(columns | _context(random, rows))


def by_day(days):
    first = np.datetime64("2026-01-05")
    return pa.concat_tables(
        rows.append_column("day", pa.array(np.full(len(rows), first + at))) for at, rows in enumerate(days)
    )


def grown(factor, name="scam"):
    return np.where(np.array(CLASSES) == name, factor, 1) * SHARES


def assert_same_as_alone(together, head, alone, names=None):
    """Messages name the head, and only all classes together have a matrix."""

    def rows_of(result, where):
        def read(name):
            rows = kept(result._tables.read(name), where)
            return rows.drop_columns([*{"head", "message"} & {*rows.column_names}])

        return SimpleNamespace(_tables=SimpleNamespace(read=read))

    assert len(alone.to_arrow("metrics"))
    names = names or [name for name in EVALUATION if name != "class_confusion"]
    assert_same_tables(rows_of(together, {"head": [head]}), rows_of(alone, None), names)
