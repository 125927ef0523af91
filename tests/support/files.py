"""Writing predictions for the real job, and reading its results back."""

import re
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy.special import expit

from binmetrics_spark.tables.schemas import EVALUATION, SCHEMAS

ROOT = Path(__file__).parents[2]
PUBLIC_DATA = ROOT.parent / "shared" / "data"
needs_public_data = pytest.mark.skipif(not PUBLIC_DATA.exists(), reason="the public data sets are not here")


def write(path: Path, table=None, options=None, **columns) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        pq.write_table(pa.table(columns) if table is None else table, file, **(options or {}))
    return path


def predictions(rows: int, seed: int = 0) -> pa.Table:
    random = np.random.default_rng(seed)
    z = random.normal(-1, 1.5, rows)
    return pa.table(
        {
            "label": (random.random(rows) < expit(z)).astype(np.int32),
            "score": expit(z),
            "other": expit(z + random.normal(0, 1, rows)),
            "weight": random.uniform(0.5, 3, rows),
            "country": random.choice(["DE", "FR", "US"], rows),
            "user": random.integers(rows // 8 + 1, size=rows),
        }
    )


def write_days(folder: Path, days: int, rows: int) -> pa.Table:
    """From 2026-01-01 on. Returns all rows, with their day."""
    tables = []
    for index in range(days):
        day, table = str(np.datetime64("2026-01-01") + index), predictions(rows, seed=index)
        write(folder / f"day={day}" / "part-0.parquet", table)
        tables.append(table.append_column("day", pa.repeat(day, rows)))
    return pa.concat_tables(tables)


def rows_of(result, table: str, **wanted) -> list[dict]:
    """The total's rows, unless `segment` or `period` name others. `...` stands for any."""
    wanted = {"segment": "all", "period": "all"} | wanted
    where = {name: [value] for name, value in wanted.items() if value is not ...}
    return result._tables.read(table, where).to_pylist()


def row_of(result, table: str, **wanted) -> dict:
    (row,) = rows_of(result, table, **wanted)
    return row


def run_of(result, job: str = "evaluate") -> dict:
    return result._tables.runs[job]


def rows_by(result, key: str) -> dict[str, int]:
    """The number of rows of each segment, or of each period."""
    rows = rows_of(result, "class_balance", **{key: ...})
    return {row[key]: row["rows"] for row in rows if row[key] != "all"}


def assert_same_tables(found, expected, names=tuple(EVALUATION)):
    """Counts are equal, and sums of floats may differ by their order."""
    for name in names:
        left, right = (result._tables.read(name) for result in (found, expected))
        order = [(key, "ascending") for key in row_keys(name) if key in left.column_names]
        left, right = left.sort_by(order), right.sort_by(order)
        assert len(left) == len(right), name
        for field in left.schema:
            if pa.types.is_floating(field.type):
                columns = (table[field.name].to_numpy() for table in (left, right))
                np.testing.assert_allclose(*columns, rtol=1e-9, atol=1e-12, err_msg=f"{name}.{field.name}")
            elif field.type == pa.list_(pa.float64()):
                for ours, theirs in zip(
                    left[field.name].to_pylist(), right[field.name].to_pylist(), strict=True
                ):
                    assert ours == (theirs and pytest.approx(theirs, rel=1e-9)), f"{name}.{field.name}"
            else:
                assert left[field.name].to_pylist() == right[field.name].to_pylist(), f"{name}.{field.name}"


def row_keys(table: str) -> list[str]:
    """The columns that tell a table's rows apart."""
    schema = SCHEMAS[table]
    keys = [field.name for field in schema if field.type == pa.string()]
    return keys + [
        name for name in ("quantile", "target", "threshold", "score_min", "age") if name in schema.names
    ]


def documented_sql(output):
    import duckdb  # not installed beside Spark 3.5

    (sql,) = [
        block
        for block in re.findall(
            r"```sql\n(.*?)```", (ROOT / "docs/reference/tables.md").read_text(), re.DOTALL
        )
        if "read_parquet" in block
    ]
    return duckdb.sql(sql.replace("binmetrics-demo/results", str(output))).fetchall()
