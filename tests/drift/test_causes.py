import numpy as np
import pytest

from tests.drift.simulation import (
    daily_rates,
    day,
    exactly,
    labelled,
    measured,
    monitor,
    monitor_rows,
    scored,
)

DAYS = 30
LAST = day(DAYS - 1)
IS_LAST = np.arange(DAYS) == DAYS - 1


def test_a_worked_example():
    # Shares go from 80:20 to 60:40, and B's rate from 5% to 10%: overall from 1.8% to 4.6%.
    result = monitor(
        exactly([80, 60], [7920, 5940], segment="country=A"),
        exactly([100, 400], [1900, 3600], segment="country=B"),
        reference_until=day(0),
    )
    rows = result.cause(day(1))
    effects = {name: (row["mix_effect"], row["rate_effect"], row["rank"]) for name, row in rows.items()}
    assert effects == {
        "country=A": (pytest.approx(-0.2 * (0.01 - 0.032)), pytest.approx(0), 2),
        "country=B": (pytest.approx(0.2 * (0.075 - 0.032)), pytest.approx(0.3 * 0.05), 1),
        "all": (pytest.approx(0.013), pytest.approx(0.015), None),
    }
    assert rows["all"]["message"] == (
        "The positive rate was 4.6% on 2026-01-06 (usually 1.8%). The difference comes both from "
        "the mix of country and from the rates within its segments, led by country=B."
    )


def test_a_pure_change_of_mix_is_attributed_to_the_mix():
    random = np.random.default_rng(21)
    result = monitor(
        labelled(random, np.where(IS_LAST, 600_000, 900_000), daily_rates(random, 0.01, DAYS), "country=US"),
        labelled(random, np.where(IS_LAST, 400_000, 100_000), daily_rates(random, 0.1, DAYS), "country=BR"),
    )
    assert [row["segment"] for row in result.alerts(signal="positive_rate")] == ["all"]
    total = result.cause(LAST)["all"]
    assert total["mix_effect"] == pytest.approx(0.3 * 0.09, rel=0.1)
    assert measured(total["mix_effect"] / total["contribution"]) == pytest.approx(1, abs=0.1)
    assert "mostly from a change in the mix of country, led by country=BR" in total["message"]


def test_a_change_of_rate_with_the_model_intact():
    random = np.random.default_rng(22)
    result = monitor(
        scored(random, 200_000, np.full(DAYS, 0.02), "country=US"),
        scored(random, 100_000, np.where(IS_LAST, 0.06, 0.02), "country=BR"),
    )
    message = result.cause(LAST)["all"]["message"]
    assert "mostly from a change of rate within country segments, led by country=BR" in message
    (incident,) = result.incidents
    assert (incident["segment"], incident["cause"]) == ("country=BR", "traffic")
    assert "At threshold 0.5, that alone would make precision" in message


def test_an_even_change_is_not_blamed_on_the_largest_segment():
    segments = (exactly([n, 2 * n], [99 * n, 98 * n], segment=f"country={n}") for n in (100, 200, 700))
    message = monitor(*segments).cause(day(1))["all"]["message"]
    assert message.endswith("within country segments, with no segment standing out.")


@pytest.mark.parametrize("weight", [None, "weight"])
def test_the_parts_add_up_to_the_change_in_the_drift_table(weight):
    random, rows = np.random.default_rng(23), 60_000
    days = random.integers(0, DAYS, rows)
    country = random.choice(["US", "BR", "DE"], rows)
    country[(days >= 20) & (country == "DE")] = "NZ"
    columns = {
        "day": np.array([day(index) for index in range(DAYS)])[days],
        "country": country,
        "device": random.choice(["ios", "web"], rows),
        "label": random.random(rows) < np.where((country == "BR") & (days == 12), 0.9, 0.05),
        "weight": random.lognormal(0, 1, rows),
    }
    result = monitor_rows(columns, score=(), weight=weight, segment=("country", "country,device"))
    for index in range(1, DAYS):
        overall = result.row("positive_rate", day(index))
        for slicing in ("country", "country,device"):
            segments = result.cause(day(index), slicing=slicing)
            total, change = segments.pop("all"), overall["value"] - overall["expected"]
            assert total["mix_effect"] + total["rate_effect"] == pytest.approx(change, abs=1e-14)
            ranked = [row["contribution"] for row in sorted(segments.values(), key=lambda row: row["rank"])]
            assert sum(ranked) == pytest.approx(change, abs=1e-14)
            assert ranked == sorted(ranked, reverse=change > 0)
