"""Two small seeded logs as teams keep them, for conf/fraud.toml and conf/ads.toml."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

_FIRST_DAY, _DAYS, _ROWS_PER_DAY = np.datetime64("2026-01-26"), 42, 3_000
_SHADOW_FROM_DAY, _SHADOW_SHARE, _NEGATIVES_KEPT = 7, 0.2, 0.05
# v1 blocks the payments that it flags, but for a random share. One day's file was written twice.
_BLOCKS_AT, _LET_THROUGH, _RETRIED_DAY = 0.3, 0.25, 20


def log_files() -> Iterator[tuple[str, pa.Table]]:
    """Each with its path."""
    random, chargebacks = np.random.default_rng(0), []
    for index in range(_DAYS):
        payments, frauds = _payments(random, index)
        for part in range(2 if index == _RETRIED_DAY else 1):
            yield f"fraud/payments/day={_FIRST_DAY + index}/part-{part}.parquet", payments
        chargebacks.append(frauds)
    reported = pa.concat_tables(chargebacks)
    yield (
        "fraud/chargebacks/part-0.parquet",
        reported.filter(reported["reported_on"].to_numpy() < _FIRST_DAY + _DAYS),
    )
    yield "ads/part-0.parquet", _impressions(random)


def _payments(random: np.random.Generator, index: int) -> tuple[pa.Table, pa.Table]:
    """A row for each payment and model, and the chargebacks."""
    from scipy.special import expit

    rows, risk = _ROWS_PER_DAY, random.normal(-5.5, 2.2, _ROWS_PER_DAY)
    scores = {"v1": expit(random.normal(risk, 1.2)), "v2": expit(random.normal(risk, 0.6))}
    propensity = np.where(scores["v1"] >= _BLOCKS_AT, _LET_THROUGH, 1)
    status = np.where(random.random(rows) < propensity, "approved", "blocked")
    payments = pa.table(
        {
            "payment_id": index * rows + np.arange(rows),
            "amount": random.lognormal(4 + (risk + 5.5) / 8, 1).round(2),
            "status": status,
            "propensity": propensity,
            "is_test": random.random(rows) < 0.01,
        }
    )

    def scored_by(model: str) -> pa.Table:
        named = payments.append_column("model_version", pa.repeat(model, rows))
        return named.append_column("score", [scores[model]])

    in_shadow = random.random(rows) < _SHADOW_SHARE * (index >= _SHADOW_FROM_DAY)
    frauds = payments.select(["payment_id"]).filter(
        (random.random(rows) < expit(risk)) & (status == "approved")
    )
    reported_on = _FIRST_DAY + index + random.geometric(0.25, len(frauds))
    log = pa.concat_tables([scored_by("v1"), scored_by("v2").filter(in_shadow)])
    return log, frauds.append_column("reported_on", [reported_on])


def _impressions(random: np.random.Generator) -> pa.Table:
    """Every click and a share of the rest, scored by a model that was trained on such a log."""
    from scipy.special import expit

    odds = random.normal(-4.5, 1, 20 * _ROWS_PER_DAY * 14)
    clicked = random.random(len(odds)) < expit(odds)
    kept = clicked | (random.random(len(odds)) < _NEGATIVES_KEPT)
    rows = int(kept.sum())
    seconds = random.integers(14 * 86_400, size=rows).astype("timedelta64[s]")
    return pa.table(
        {
            "shown_at": _FIRST_DAY + _DAYS - 14 + seconds,
            "clicked": clicked[kept],
            "p_click": expit(odds[kept] - np.log(_NEGATIVES_KEPT)),
            "placement": random.choice(["feed", "search", "video"], rows),
            "position": random.geometric(0.3, rows),
            "traffic": pa.array(
                random.choice(["human", "bot"], rows, p=[0.95, 0.05]), mask=random.random(rows) < 0.1
            ),
        }
    )
