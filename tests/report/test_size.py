import re
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pytest

from binmetrics_spark.report.html import render_report
from tests.report.results import HeldTables, chart_data_of, monitored, predictions, text_of


@dataclass
class Repeated:
    """A real result whose one segment is repeated under many names, without holding all the copies."""

    source: HeldTables
    segments: list[str]
    rows_read: int = 0

    @property
    def runs(self):
        return self.source.runs

    def read(self, name, where=None, columns=None):
        wanted = (where or {}).get("segment", ["all", *self.segments])
        total, own = (
            self.source.read(name, {**(where or {}), "segment": segments}, columns)
            for segments in (["all"] if "all" in wanted else [], ["country=DE"])
        )
        names = pa.array([segment for segment in wanted if segment != "all"], pa.string())
        copies = own.take(np.tile(np.arange(len(own)), len(names)))
        if "segment" in copies.column_names:
            renamed = names.take(np.repeat(np.arange(len(names)), len(own)))
            copies = copies.set_column(copies.column_names.index("segment"), "segment", renamed)
        self.rows_read += len(total) + len(copies)
        return pa.concat_tables([total, copies])


def repeated(segments, columns, **options):
    source = monitored(columns, segment=("country",), period="day", **options)
    return Repeated(source, [f"country=country-{number}" for number in range(segments)])


def test_a_year_of_200_segments_stays_under_15_mb_and_says_what_it_left_out():
    tables = repeated(200, predictions(200_000, 365, countries=("DE",), late_days=3), score=("old", "score"))
    page = render_report(tables)
    data = chart_data_of(page)
    charted = len(data["segments"]) - 1

    assert len(page.encode()) < 15_000_000
    assert len(data["grains"][0]["periods"]) == 365
    assert len(set(re.findall(r">(country=country-\d+)<", page))) == 200
    assert 20 <= charted < 200
    assert f"Charts are included for {charted} of 200 segments" in text_of(page)
    assert "The summary lists the alerts since" in text_of(page)
    # The tables hold some 20 million rows.
    assert tables.rows_read < 1_000_000


@pytest.mark.parametrize(
    ("segments", "days", "sentence"),
    [
        (3000, 2, "The page has 2,000 of 3,000 segments in the table."),
        (1, 800, "Charts by day show the latest 750 of 800 periods."),
    ],
)
def test_other_limits_are_stated(segments, days, sentence):
    page = render_report(repeated(segments, predictions(10_000, days, countries=("DE",))))
    assert len(page.encode()) < 15_000_000
    assert sentence in text_of(page)


def test_a_small_result_leaves_nothing_out():
    assert "left out" not in text_of(render_report(repeated(5, predictions(days=10)))).lower()
