from itertools import product

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

from binmetrics_spark.counts.groups import NULL, segment_name, segment_values
from tests.counts.strategies import seeded
from tests.support.jobs import evaluate
from tests.support.shapes import SHAPES

VALUES = st.none() | st.text("a/=%2F é\n", max_size=6)


@seeded(100)
@given(VALUES, VALUES)
@example(NULL, None)
def test_a_segment_name_gives_back_its_values(first, second):
    assert segment_values(segment_name(["a/b", "c"], [first, second])) == {"a/b": first, "c": second}


def test_names_are_escaped_as_hive_escapes_paths():
    assert segment_name(["url", "city"], ["a/b=c:d", "São Paulo"]) == "url=a%2Fb%3Dc%3Ad/city=São Paulo"


@pytest.mark.parametrize("settings", [{}, {"exact": True, "bins": 4, "range_rows": 500}])
def test_every_segment_and_period_holds_just_its_own_rows(settings):
    labels, scores = SHAPES["balanced"](2000)
    shop, device, year = np.random.default_rng(0).integers(0, 2, (3, 2000))
    columns = {"label": labels, "score": scores, "shop": shop, "device": device, "year": year}
    result = evaluate(columns, 3, segment=("shop", "shop,device"), period="year", **settings)
    segments = {"all": True, "shop=0": shop == 0, "shop=1": shop == 1}
    segments |= {f"shop={s}/device={d}": (shop == s) & (device == d) for s, d in product((0, 1), (0, 1))}
    periods = {"all": year >= 0, "0": year == 0, "1": year == 1}
    expected = {}
    for segment, period in product(segments, periods):
        rows = segments[segment] & periods[period]
        expected[segment, period] = roc_auc_score(labels[rows], scores[rows])
    found = result.rows("metrics", metric="roc_auc", segment=..., period=...)
    assert len(found) == len(expected)
    assert {(row["segment"], row["period"]): row["value"] for row in found} == pytest.approx(expected)
