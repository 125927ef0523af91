"""What the tests of history share: one log, kept as plain folders or as a Delta table."""

import shutil
from itertools import count

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake
from sklearn.metrics import brier_score_loss

import binmetrics_spark as bm
from tests.support.files import predictions, row_of, rows_by, run_of, write

USERS = 20


def total(result):
    return row_of(result, "class_balance")["rows"]


def warnings(result):
    return "\n".join(run_of(result)["warnings"])


def dated(day, rows, seed):
    return predictions(rows, seed).append_column("day", pa.repeat(day, rows))


def day(number):
    return str(np.datetime64("2026-01-01") + number)


def logged(number, rows=100, seed=None):
    """Every user has as many rows, and `minute` counts them."""
    found = dated(day(number), rows, number if seed is None else seed).to_pandas()
    return found.assign(user=np.arange(rows) % USERS, minute=np.arange(rows))


def assert_holds(result, rows):
    """The same rows on every day, and not just as many."""
    assert rows_by(result, "period") == rows.groupby("day").size().to_dict()
    briers = result.to_pandas("metrics").query("metric == 'brier' and segment == 'all' and model == 'score'")
    expected = {
        name: brier_score_loss(its.label, its.score) for name, its in [*rows.groupby("day"), ("all", rows)]
    }
    assert dict(zip(briers.period, briers.value, strict=True)) == pytest.approx(expected)


class _Log:
    def __init__(self, folder):
        self.path, self.output, self._numbers = folder / "in", folder / "out", count()

    def run(self, **settings):
        return bm.evaluate(self.path, **{"period": "day", "output": self.output, "keep_runs": 1} | settings)

    def replace(self, condition, rows):
        self.delete(condition)
        self.add(rows)


class Folders(_Log):
    """A folder for each day, with a file for every 50 minutes."""

    def add(self, rows):
        for (name, _), part in rows.groupby(["day", rows.minute // 50]):
            self._write(self.path / self._folder(name) / f"{next(self._numbers)}.parquet", part)

    def read(self):
        return pd.concat(pq.ParquetFile(path).read().to_pandas() for path in self.path.rglob("*.parquet"))

    def delete(self, condition):
        """It rewrites only the files that lose some of their rows."""
        for path in sorted(self.path.rglob("*.parquet")):
            rows = pq.ParquetFile(path).read().to_pandas()
            if len(kept := rows[~rows.eval(condition)]) < len(rows):
                path.unlink()
                if len(kept):
                    self._write(path.with_stem(str(next(self._numbers))), kept)

    def reorganise(self, rows):
        """Other folders, other files."""
        shutil.rmtree(self.path)
        top = f"v{next(self._numbers)}"
        for country, part in rows.groupby("country"):
            self._write(self.path / top / country / "all.parquet", part.sort_values("score"))

    def _folder(self, name):
        return name

    def _write(self, path, rows):
        write(path, pa.Table.from_pandas(rows, preserve_index=False))


class OneFolder(Folders):
    def _folder(self, name):
        return ""


class DeltaByDay(_Log):
    partition_by = ("day",)

    def add(self, rows):
        for _, part in rows.groupby(rows.minute // 50):
            self._write(part, "append")

    def read(self):
        return pa.table(DeltaTable(self.path).scan()).to_pandas()

    def delete(self, condition):
        DeltaTable(self.path).delete(condition.replace("==", "=").replace("user", '"user"'))

    def reorganise(self, rows):
        self._write(rows.sort_values("score"), "overwrite")

    def _write(self, rows, mode):
        table = pa.Table.from_pandas(rows, preserve_index=False)
        write_deltalake(self.path, table, mode=mode, partition_by=[*self.partition_by] or None)


class FlatDelta(DeltaByDay):
    partition_by = ()


LOGS = [Folders, OneFolder, DeltaByDay, FlatDelta]
