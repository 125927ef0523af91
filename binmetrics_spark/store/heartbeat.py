"""Telling a run at work from a dead one: it renews a marker, which goes stale if it is killed."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from binmetrics_spark.errors import OutputError
from binmetrics_spark.store.layout import LIVE, RUN_ID, RunFolders
from binmetrics_spark.store.paths import StoragePath, as_output_error

DEAD_AFTER_SECONDS = 3600
_RENEWAL_SECONDS = 60


@contextmanager
def heartbeat(run: RunFolders) -> Iterator[None]:
    done = threading.Event()

    def renew() -> None:
        while not done.wait(_RENEWAL_SECONDS):
            with suppress(OSError, OutputError):
                if run.marker.exists():  # a run that was taken for dead has lost its files, and stays dead
                    run.marker.put(b"")

    run.marker.put(b"")
    thread = threading.Thread(target=renew, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
        with suppress(OSError):
            run.marker.remove()


def require_live(run: RunFolders) -> None:
    with as_output_error(run.output):
        if not run.marker.exists():
            raise OutputError("this run stood still for so long that another removed its files. Run it again")


def live_runs(output: StoragePath) -> set[str]:
    """Also removes the stale markers."""
    live = set()
    for info in (output / LIVE).children():
        if RUN_ID.fullmatch(info.base_name):
            if time.time() - info.mtime_ns / 1e9 < DEAD_AFTER_SECONDS:
                live.add(info.base_name)
            else:
                RunFolders(output, info.base_name).marker.remove()
    return live
