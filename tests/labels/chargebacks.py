"""Seeded payments and chargebacks, and what DuckDB's join and scikit-learn make of them."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.metrics import confusion_matrix, roc_auc_score

from tests.support.files import predictions, rows_of, run_of

FIRST_DAY = np.datetime64("2026-01-01")
SETTINGS = {
    "id": "id",
    "positives_only": True,
    "label_time": "reported",
    "period": "day",
    "segment": "country",
    "curve_points": 10,
    "engine": "local",
}
JOINS = pytest.mark.parametrize("join", [{}, {"probe_megabytes": 0}], ids=["probing", "shuffle"])
_SECONDS_A_DAY = 86_400


def day(index):
    return str(FIRST_DAY + index)


def payments(days, rows, median_delay, ids=lambda numbers: numbers, seed=0):
    """And their chargebacks, of which some are reversed and some are sent twice or again later."""
    random = np.random.default_rng(seed)
    paid = predictions(days * rows, seed).to_pandas()
    index = np.arange(len(paid)) // rows
    paid = paid.assign(id=ids(np.arange(len(paid))), day=(FIRST_DAY + index).astype(str))
    fraud = paid.pop("label").to_numpy() == 1

    def after(times, median):
        return times + pd.to_timedelta(
            np.ceil(random.lognormal(np.log(median), 0.9, len(times)) * _SECONDS_A_DAY), "s"
        )

    first = pd.DataFrame(
        {"id": paid.id[fraud], "label": 1, "reported": after(pd.to_datetime(paid.day[fraud]), median_delay)}
    )
    twice, again, reversed_ = (first.sample(frac=0.1, random_state=seed + number) for number in range(3))
    again = again.assign(reported=after(again.reported, 2))
    reversed_ = reversed_.assign(label=0, reported=after(reversed_.reported, median_delay))
    unknown = first.head(3).assign(id=ids(len(paid) + np.arange(3)))
    return paid, pd.concat([first, twice, again, reversed_, unknown], ignore_index=True)


def arrow(frame):
    return pa.Table.from_pandas(frame, preserve_index=False)


def joined(paid, labels, window, as_of=None):
    """Each payment with `closed`, its latest label within the window, and that label's age."""
    import duckdb  # not installed beside Spark 3.5

    database = duckdb.connect()
    database.register("paid", paid)
    database.register(
        "labels", labels if as_of is None else labels[labels.reported.dt.date.astype(str) <= as_of]
    )
    clock = f"DATE '{as_of}'" if as_of else "(SELECT max(reported)::DATE FROM labels)"
    return database.sql(f"""
        WITH changes AS (
            SELECT * FROM (SELECT DISTINCT * FROM labels)
            QUALIFY label IS DISTINCT FROM lag(label) OVER (PARTITION BY id ORDER BY reported)
        )
        SELECT paid.*, label, {clock} - day::DATE > {window} AS closed,
               CASE WHEN label IS NOT NULL THEN greatest(reported::DATE - day::DATE, 0) END AS age
        FROM (SELECT *, row_number() OVER () AS number FROM paid) paid
        LEFT JOIN changes ON paid.id = changes.id AND reported::DATE - day::DATE <= {window}
        QUALIFY row_number() OVER (PARTITION BY number ORDER BY reported DESC) = 1
    """).df()


def assert_agrees(result, rows, weighted=False):
    """Under `positives_only`, with what `joined` gave."""
    final = rows[rows.closed]
    truth, weight = final.label.fillna(0).astype(int), final.weight if weighted else None
    balance = {row["period"]: row for row in rows_of(result, "class_balance", period=..., model="score")}
    assert balance.keys() == {"all", *rows.day}
    for period, its in rows.groupby("day"):
        positives = int((its.label == 1).sum())
        expected = (positives, len(its) - positives, 0, False) if its.closed.all() else (0, 0, len(its), True)
        assert (
            tuple(balance[period][n] for n in ("positives", "negatives", "unlabelled", "provisional"))
            == expected
        )
    assert run_of(result)["final_through"] == (final.day.max() if len(final) else None)
    if len(final):
        auc = roc_auc_score(truth, final.score, sample_weight=weight)
        assert result.value("roc_auc") == pytest.approx(auc, abs=1e-12)
        (found,) = rows_of(result, "confusion", model="score")
        cells = confusion_matrix(truth, final.score >= 0.5, sample_weight=weight).ravel()
        assert [found[name] for name in ("tn", "fp", "fn", "tp")] == pytest.approx(cells)
    else:
        assert result.value("roc_auc") is None
    arrivals = result.to_pandas("label_arrivals").query(
        "grain == 'day' and segment != 'all' and model == 'score'"
    )
    for name, label in (("positives", 1), ("negatives", 0)):
        found = {
            (r.period, r.segment, r.age): getattr(r, name) for r in arrivals.itertuples() if getattr(r, name)
        }
        sizes = rows[rows.label == label].groupby(["day", "country", "age"]).size()
        assert found == {
            (period, f"country={country}", age): size for (period, country, age), size in sizes.items()
        }
    sizes = rows.groupby(["day", "country", "closed"]).size()
    assert {(r.period, r.segment, r.closed, r.rows) for r in arrivals.itertuples()} == {
        (period, f"country={country}", closed, size) for (period, country, closed), size in sizes.items()
    }
