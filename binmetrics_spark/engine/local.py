"""The tasks on this machine's cores, with no JVM.

The pool has threads, not processes: Arrow and NumPy release the GIL for most of their work, and processes
would need a `__main__` guard in every user's script.
"""

import os
import pickle
import struct
import tempfile
import threading
import weakref
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, as_completed
from contextlib import suppress
from contextvars import copy_context
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from binmetrics_spark.engine.dataset import (
    Collect,
    Dataset,
    Engine,
    Outputs,
    Persist,
    Shuffle,
    Shuffled,
    pickled,
    set_task_index,
    share_out,
    through_steps,
)
from binmetrics_spark.engine.session import SparkSession
from binmetrics_spark.errors import NeedsSparkError, OutputError

# Each thread has working arrays of its own, and more would mostly wait for the GIL.
_MOST_THREADS = 4
_SPILL_ABOVE_BYTES = 16 << 20


class LocalEngine(Engine):
    name = "local"

    def __init__(self, session: SparkSession | None = None) -> None:
        usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        self.session, self.cores = session, min(usable or 1, _MOST_THREADS)
        self._tasks_done = (0, 0)

    def read(self, persisted: Sequence[Any], topics: Collection[str], tasks: int) -> Dataset[Any]:
        found = [
            (spill, record) for spill in persisted for topic in topics for record in spill.records(topic)
        ]
        shares = share_out(found, [record.size for _, record in found], tasks)
        return Dataset.of(shares).through(lambda share: (spill.body(record) for spill, record in share))

    def spark_to(self, purpose: str) -> SparkSession:
        raise NeedsSparkError(f"only Spark can {purpose}")

    def _run(self, dataset: Dataset[Any], persists: bool) -> Outputs:
        job = _Job()
        self._run_stage(dataset, job, _Spill())
        collected = defaultdict(list, {topic: list(job.collected.bodies(topic)) for topic in job.collected})
        return Outputs(collected, job.persisted if persists else None)

    def _progress(self) -> tuple[int, int]:
        return self._tasks_done

    def _run_stage(self, dataset: Dataset[Any], job: "_Job", shuffled: "_Spill") -> None:
        shares = self._shares(dataset, job)
        self._tasks_done = (0, len(shares))
        if len(shares) == 1:  # starting a thread is a large part of a small job
            copy_context().run(job.run_task, dataset, 0, shares[0], shuffled)
        else:
            self._run_in_pool(dataset, shares, job, shuffled)
        job.earlier_tasks += len(shares)

    def _run_in_pool(
        self, dataset: Dataset[Any], shares: Sequence[Iterable[Any]], job: "_Job", shuffled: "_Spill"
    ) -> None:
        with ThreadPoolExecutor(self.cores, "binmetrics") as pool:
            try:
                tasks = [
                    pool.submit(job.run_task, dataset, index, share, shuffled)
                    for index, share in enumerate(shares)
                ]
                for done, task in enumerate(as_completed(tasks), 1):
                    task.result()
                    self._tasks_done = (done, len(tasks))
            except BaseException:
                job.stopped.set()  # leaving the pool waits for them, so none writes after the run is removed
                raise

    def _shares(self, dataset: Dataset[Any], job: "_Job") -> Sequence[Iterable[Any]]:
        if not isinstance(dataset.origin, Shuffled):
            assert isinstance(dataset.origin, list)
            return dataset.origin
        received = _Spill()
        for parent in dataset.origin.parents:
            self._run_stage(parent, job, received)
        shards = sorted(received)
        return [
            ((shard, received.bodies(shard)) for shard in shards[first :: dataset.tasks])
            for first in range(min(dataset.tasks, len(shards)))
        ]


class _Record(NamedTuple):
    origin: int
    offset: int
    size: int


class _Spill:
    """Bodies by key, in a temporary file that has no name, and so is gone even after a kill.

    Each record points to the one before it of the same key, so memory grows with the keys alone.
    """

    _HEADER = struct.Struct("qqq")  # the earlier record's offset, the origin and the body's size

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(_SPILL_ABOVE_BYTES)  # noqa: SIM115 (closed with this object)
        self._lock, self._last, self._size = threading.Lock(), dict[Any, int](), 0
        weakref.finalize(self, _discard, self._file)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._last)

    def add(self, key: Hashable, origin: int, body: object) -> None:
        content = pickled(body)
        try:
            with self._lock:
                offset = self._file.seek(0, os.SEEK_END)
                self._file.write(self._HEADER.pack(self._last.get(key, -1), origin, len(content)))
                self._file.write(content)
                self._file.flush()
                self._last[key], self._size = offset, self._file.tell()
        except OSError as error:
            raise OutputError(
                f"cannot write temporary files in {tempfile.gettempdir()}: {error.strerror}. "
                "Set TMPDIR to a folder with more room"
            ) from None

    def records(self, key: Hashable) -> list[_Record]:
        """In the order of their origin, whichever thread was first."""
        records, offset = [], self._last.get(key, -1)
        while offset >= 0:
            earlier, origin, size = self._HEADER.unpack(self._read(offset, self._HEADER.size))
            records.append(_Record(origin, offset + self._HEADER.size, size))
            offset = earlier
        return sorted(records)

    def body(self, record: _Record) -> Any:
        return pickle.loads(self._read(record.offset, record.size))

    def bodies(self, key: Hashable) -> Iterator[Any]:
        return map(self.body, self.records(key))

    def _read(self, offset: int, size: int) -> bytes:
        if self._size > _SPILL_ABOVE_BYTES:  # on disk, where forked processes would share one position
            return os.pread(self._file.fileno(), size, offset)
        with self._lock:
            self._file.seek(offset)
            return self._file.read(size)


def _discard(file: tempfile.SpooledTemporaryFile[bytes]) -> None:
    with suppress(OSError):  # on a full disk, closing tries the failed write again
        file.close()


@dataclass
class _Job:
    collected: _Spill = field(default_factory=_Spill)
    persisted: _Spill = field(default_factory=_Spill)
    stopped: threading.Event = field(default_factory=threading.Event)
    earlier_tasks: int = 0

    def run_task(self, dataset: Dataset[Any], index: int, share: Iterable[Any], shuffled: _Spill) -> None:
        set_task_index(index)
        steps = (each for step in dataset.steps for each in (self._until_stopped, step))
        spills = {Shuffle: shuffled, Collect: self.collected, Persist: self.persisted}
        for origin, output in enumerate(through_steps(share, steps), (self.earlier_tasks + index) << 32):
            key, body = output
            spills[type(output)].add(key, origin, body)

    def _until_stopped(self, items: Iterator[Any]) -> Iterator[Any]:
        for item in items:
            if self.stopped.is_set():
                raise CancelledError
            yield item
