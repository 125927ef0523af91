"""Seeded predictions on disk, generated once and kept in benchmarks/data."""

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from scipy.special import expit

DATA = Path(__file__).parent / "data"
_COUNTRIES = ["US", "BR", "DE", "GB", "IN", "FR", "JP", "MX"]


@dataclass(frozen=True)
class Workload:
    rows: int
    days: int
    countries: int = 8
    files_per_day: int = 1
    in_one_file: bool = False
    # Later days are hard links to the first ones.
    distinct_days: int | None = None
    skewed: bool = False  # a country's share goes by 1 / its rank
    users: int = 0  # above 0, there is a column `user`
    users_as_text: bool = False

    @property
    def path(self) -> Path:
        folder = DATA / "-".join(str(value) for value in vars(self).values())
        if not (folder / "_SUCCESS").exists():
            self._write(folder)
            (folder / "_SUCCESS").touch()
        return folder

    def _write(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        if self.in_one_file:
            days = [(self._day(index), day_name(index)) for index in range(self.days)]
            tables = [rows.append_column("day", pa.repeat(name, len(rows))) for rows, name in days]
            pq.write_table(pa.concat_tables(tables), folder / "part-0.parquet")
            return
        for index in range(self.days):
            day = folder / f"day={day_name(index)}"
            day.mkdir(exist_ok=True)
            if self.distinct_days:
                link_day(self, index, day)
                continue
            rows = self._day(index)
            size = len(rows) // self.files_per_day
            for part in range(self.files_per_day):
                pq.write_table(rows.slice(part * size, size), day / f"part-{part}.parquet")

    def _day(self, index: int) -> pa.Table:
        random, rows = np.random.default_rng(index), self.rows // self.days
        score = expit(random.normal(-5, 1.6, rows))
        label = (random.random(rows) < score).astype(np.int32)
        country = countries(random, rows, self.countries, self.skewed)
        columns = {"score": score, "label": label, "country": country}
        if self.users:
            names = [f"user-{number}" if self.users_as_text else number for number in range(self.users)]
            columns["user"] = pa.array(names).take(random.integers(self.users, size=rows))
        return pa.table(columns)


def countries(
    random: np.random.Generator, rows: int, number: int = len(_COUNTRIES), skewed: bool = False
) -> pa.Array:
    names = _COUNTRIES if number == len(_COUNTRIES) else [f"c{index}" for index in range(number)]
    shares = 1 / np.arange(1, number + 1)
    chosen = (
        random.choice(number, rows, p=shares / shares.sum()) if skewed else random.integers(number, size=rows)
    )
    return pa.array(names).take(chosen)


def day_name(index: int) -> str:
    return str(np.datetime64("2026-01-01") + index)


def write(table: pa.Table, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table, path)


def link_day(workload: Workload, index: int, folder: Path) -> None:
    distinct = workload.distinct_days
    original = Workload(workload.rows // workload.days * distinct, distinct).path
    (folder / "part-0.parquet").unlink(missing_ok=True)
    os.link(original / f"day={day_name(index % distinct)}" / "part-0.parquet", folder / "part-0.parquet")


TWENTY_MILLION = Workload(20_000_000, 10)
HUNDRED_MILLION = Workload(100_000_000, 20)
BILLION = Workload(1_000_000_000, 200, distinct_days=20)
