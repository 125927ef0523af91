"""The files of one snapshot of a table, from its own library."""

from importlib import import_module
from importlib.metadata import PackageNotFoundError, version

from binmetrics_spark.engine.session import numbers_in
from binmetrics_spark.extras import EXTRAS, install_line
from binmetrics_spark.sources.formats.deleted_rows import MOST_BYTES
from binmetrics_spark.sources.formats.detection import Managed, NeedsConnectorError
from binmetrics_spark.sources.listing import Listing


def list_snapshot(table: Managed) -> Listing:
    if (extra := table.format.lower()) not in EXTRAS:
        raise NeedsConnectorError(table)
    library, _, oldest = EXTRAS[extra][0].partition(">=")
    # An older release, which a platform may bring along, would overlook deleted rows.
    if _installed(library) < numbers_in(oldest):
        raise NeedsConnectorError(table, f"It needs no Spark with {install_line(extra)}")
    listing: Listing = import_module(f"{__package__}.{extra}").list_snapshot(table)
    if sum(len(file.deleted) for file in listing.files) > MOST_BYTES:
        why = f"Its deleted rows take over {MOST_BYTES >> 20} MB to list. Compacting it would purge them."
        raise NeedsConnectorError(table, why)
    return listing


def _installed(library: str) -> tuple[int, ...]:
    try:
        return numbers_in(version(library))
    except PackageNotFoundError:
        return ()
