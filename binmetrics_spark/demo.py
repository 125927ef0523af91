"""Seeded card payments with rare fraud, two models, late labels, chargebacks, incidents and a weak spot."""

from datetime import date, timedelta
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from binmetrics_spark.demo_logs import log_files
from binmetrics_spark.filesystems.paths import locate
from binmetrics_spark.store.parquet import parquet_bytes

FOLDER = "binmetrics-demo"
SETTINGS = {
    "label": "fraud",
    "score": ["champion", "challenger"],
    "segment": ["country", "device"],
    "protected": "country",
    "feature": ["country", "device", "product", "amount", "device_risk"],
    "period": "day",
    "threshold": 0.2,
    "min_precision": 0.5,
    "min_recall": 0.9,
    "top_k": 1000,
    "check": ["roc_auc >= 0.85", "roc_auc >= 0.8 per country"],
    "keep_runs": 3,
}

_FIRST_DAY, _DAYS, _ROWS_PER_DAY = date(2026, 1, 26), 42, 40_000
# Share of the payments, and fraud rate.
_COUNTRIES = {
    "US": (0.35, 0.005),
    "BR": (0.25, 0.008),
    "DE": (0.2, 0.003),
    "GB": (0.12, 0.005),
    "IN": (0.08, 0.007),
}
# Share of the payments, and how far fraud stands out.
_DEVICES = {"android": (0.45, 2.3), "ios": (0.35, 2.4), "web": (0.2, 1.8)}
_PRODUCTS = {"books": 0.2, "clothes": 0.3, "electronics": 0.2, "gift card": 0.1, "travel": 0.2}
# This share of the fraud goes to large gift cards, of which neither model knows.
_CASHED_OUT, _LARGE_AMOUNT = 0.05, 100
_INCIDENT_DAYS, _INCIDENT_RATIO = 4, 3.0
# For two days `device_risk` is missing in most of one country, which the models take for a low risk.
_BROKEN_IN, _BROKEN_ON = "GB", (date(2026, 2, 24), date(2026, 2, 25))
_BROKEN_SHARE, _USUALLY_NULL, _LOW_RISK = 0.85, 0.01, -1.0
_LABELLED_ON_LAST_DAYS = {1: 0.1, 2: 0.6}
_MEDIAN_DELAY_DAYS = 3


def write_data(folder: Path) -> None:
    """The payments go into `predictions`, and the fraud that has been reported so far into `chargebacks`."""
    root, chargebacks = locate(f"file://{folder.absolute()}", None), []
    for index in range(_DAYS):
        day = _FIRST_DAY + timedelta(index)
        payments, frauds = _payments(day, days_left=_DAYS - index)
        (root / f"predictions/day={day}/part-0.parquet").put(parquet_bytes(payments))
        chargebacks.append(frauds)
    end = np.datetime64(_FIRST_DAY + timedelta(_DAYS), "s")
    reported = pa.concat_tables(chargebacks).filter(pc.field("reported_at") < end).sort_by("reported_at")
    (root / "chargebacks/part-0.parquet").put(parquet_bytes(reported))


def write_logs(folder: Path) -> None:
    root = locate(f"file://{folder.absolute()}", None)
    for path, rows in log_files():
        (root / path).put(parquet_bytes(rows))


def _payments(day: date, days_left: int) -> tuple[pa.Table, pa.Table]:
    """And their chargebacks, those still to come too."""
    from scipy.special import expit, logit

    random = np.random.default_rng(day.toordinal())
    rows = int(_ROWS_PER_DAY * random.normal(0.85 if day.weekday() >= 5 else 1, 0.02))
    (country_shares, rates), (device_shares, gaps) = (
        np.array(list(t.values())).T for t in (_COUNTRIES, _DEVICES)
    )
    country, device = (random.choice(len(p), rows, p=p) for p in (country_shares, device_shares))
    usual = logit(rates[country])
    in_incident = (country == list(_COUNTRIES).index("BR")) & (days_left <= _INCIDENT_DAYS)
    fraud = random.random(rows) < expit(
        usual + random.normal(0, 0.05) + in_incident * np.log(_INCIDENT_RATIO)
    )
    shared_noise, risk_noise = random.normal(size=rows), np.random.default_rng([day.toordinal(), 2])
    is_broken = (country == list(_COUNTRIES).index(_BROKEN_IN)) & (day in _BROKEN_ON)
    is_null = risk_noise.random(rows) < np.where(is_broken, _BROKEN_SHARE, _USUALLY_NULL)
    device_risk = pa.array(risk_noise.beta(2, 5, rows).round(3), mask=is_null)
    shared_noise = np.where(is_broken & is_null, _LOW_RISK, shared_noise)

    def score(skill: float) -> np.ndarray:
        """Bayes' rule on a noisy signal, so it is calibrated until the incident."""
        gap = gaps[device] * skill
        signal = gap * fraud + 0.9 * shared_noise + np.sqrt(1 - 0.9**2) * random.normal(size=rows)
        return np.asarray(expit(usual + gap * signal - gap**2 / 2))

    ids = (_DAYS - days_left + 1) * 100_000 + np.arange(rows)
    payments = pa.table(
        {
            "payment_id": ids,
            "fraud": pa.array(
                fraud.astype(np.int8), mask=random.random(rows) >= _LABELLED_ON_LAST_DAYS.get(days_left, 1)
            ),
            "champion": score(1),
            "challenger": score(1.1),
            "country": pa.array(list(_COUNTRIES)).take(country),
            "device": pa.array(list(_DEVICES)).take(device),
            "device_risk": device_risk,
            "user_id": random.integers(50_000, size=rows),
            **_purchases(fraud, np.random.default_rng([day.toordinal(), 1])),
        }
    )
    days = random.random(fraud.sum()) + random.lognormal(np.log(_MEDIAN_DELAY_DAYS), 0.7, fraud.sum())
    reported_at = np.datetime64(day, "s") + (days * 86_400).astype("timedelta64[s]")
    return payments, pa.table({"payment_id": ids[fraud], "reported_at": reported_at})


def _purchases(fraud: np.ndarray, random: np.random.Generator) -> dict[str, pa.Array]:
    product = random.choice(len(_PRODUCTS), len(fraud), p=list(_PRODUCTS.values()))
    amount = random.lognormal(3.8, 0.9, len(fraud))
    is_cashed_out = fraud & (random.random(len(fraud)) < _CASHED_OUT)
    product[is_cashed_out] = list(_PRODUCTS).index("gift card")
    amount[is_cashed_out] = random.choice(amount[amount >= _LARGE_AMOUNT], is_cashed_out.sum())
    return {"product": pa.array(list(_PRODUCTS)).take(product), "amount": pa.array(amount.round(2))}
