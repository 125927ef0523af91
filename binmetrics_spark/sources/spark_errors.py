"""What Spark raises when it cannot read the input, as a message without the stack."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from binmetrics_spark.errors import BinmetricsError, InputError

# Spark's names for faults of the input. Any other failure, such as a lost executor, stays what it is.
_INPUT_FAULT = re.compile(
    r"\[?(CANNOT_MERGE_\w+|CANNOT_READ_FILE_FOOTER|FAILED_READ_FILE[\w.]*|PARQUET_\w+|COLUMN_ALREADY_EXISTS"
    r"|UNABLE_TO_INFER_SCHEMA|PATH_NOT_FOUND|TABLE_OR_VIEW_NOT_FOUND|PARSE_SYNTAX_ERROR|INVALID_IDENTIFIER"
    r"|UNSUPPORTED_ARROWTYPE|AMBIGUOUS_REFERENCE\w*|Illegal Parquet type|Failed merging schema"
    r"|Parquet column cannot be converted|Encountered error while reading file|Could not read footer"
    r"|No FileSystem for scheme|Class \S+FileSystem not found|Found duplicate field).*"
)


@contextmanager
def as_input_error(
    subject: str, advice: str = "", unless: type[Exception] = BinmetricsError
) -> Iterator[None]:
    try:
        yield
    except (BinmetricsError, unless):
        raise
    except Exception as error:
        if not (fault := _INPUT_FAULT.search(str(error))):
            raise
        cause = re.sub(r"\s*SQLSTATE.*", "", fault[0])[:400].rstrip(".:; ")
        raise InputError(f"Spark cannot read {subject}: {cause}. {advice}".strip()) from None
