"""What the tests of history share."""

import pyarrow as pa

from tests.support.files import predictions, row_of, run_of

KEPT = {"keep_expired": True, "keep_runs": 1}


def total(result):
    return row_of(result, "class_balance")["rows"]


def warnings(result):
    return "\n".join(run_of(result)["warnings"])


def dated(day, rows, seed):
    return predictions(rows, seed).append_column("day", pa.repeat(day, rows))
