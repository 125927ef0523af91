"""The tasks on this machine's cores, with no JVM.

The pool has threads, not processes: Arrow and NumPy release the GIL for most of their work, and processes
would need a `__main__` guard in every user's script.
"""

import os
import pickle
import tempfile
import threading
import weakref
from array import array
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, as_completed
from contextlib import suppress
from contextvars import copy_context
from dataclasses import dataclass, field
from functools import partial
from typing import IO, Any, NamedTuple

import numpy as np

from binmetrics_spark.engine.dataset import (
    Collect,
    Dataset,
    Engine,
    Outputs,
    Persist,
    Shuffle,
    Shuffled,
    set_task_index,
    share_out,
    through_steps,
)
from binmetrics_spark.engine.machine import usable_cores, usable_memory
from binmetrics_spark.engine.session import SparkSession
from binmetrics_spark.errors import NeedsSparkError, OutputError

# What a thread may need for its working arrays.
_THREAD_BYTES = 1 << 30
_ALIGNMENT = 8
_SPILL_ABOVE_BYTES = 16 << 20
_IN_MEMORY = -1


class LocalEngine(Engine):
    name = "local"

    def __init__(self, session: SparkSession | None = None) -> None:
        self.session, self.cores = session, max(min(usable_cores(), usable_memory() // _THREAD_BYTES), 1)
        self._tasks_done, self._kept = (0, 0), dict[object, "_Spill"]()

    def read(self, persisted: Sequence[Any], topics: Collection[str], tasks: int) -> Dataset[Any]:
        found = [
            (spill, record) for spill in persisted for topic in topics for record in spill.records(topic)
        ]
        shares = share_out(found, [record.size for _, record in found], tasks)
        return Dataset.of(shares).through(lambda share: (spill.body(record) for spill, record in share))

    def release(self, kept: Dataset[Any]) -> None:
        assert isinstance(kept.origin, Shuffled)
        self._kept.pop(kept.origin.kept_as, None)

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
        if (received := self._kept.get(dataset.origin.kept_as)) is None:
            received = _Spill()
            for parent in dataset.origin.parents:
                self._run_stage(parent, job, received)
        if dataset.origin.kept_as:
            self._kept[dataset.origin.kept_as] = received
        shards = sorted(received)
        return [
            ((shard, received.bodies(shard)) for shard in shards[first :: dataset.tasks])
            for first in range(min(dataset.tasks, len(shards)))
        ]


class _Record(NamedTuple):
    origin: int
    file: int  # or `_IN_MEMORY`
    offset: int
    size: int


class _Spill:
    """Bodies by key. Most lie in temporary files that have no name, and so are gone even after a kill.

    Each thread has a file of its own, because writers of one file wait for each other.
    """

    def __init__(self) -> None:
        self._records, self._lock = defaultdict[Any, "array[int]"](partial(array, "q")), threading.Lock()
        self._held, self._held_bytes, self._files = list[bytes](), 0, dict[int, IO[bytes]]()
        weakref.finalize(self, _discard, self._files.values())

    def __iter__(self) -> Iterator[Any]:
        return iter(self._records)

    def add(self, key: Hashable, origin: int, body: object) -> None:
        pieces = _pieces_of(body)
        size = sum(piece.nbytes for piece in pieces)
        with self._lock:
            self._held_bytes += size
            if self._held_bytes <= _SPILL_ABOVE_BYTES:
                self._records[key].extend((origin, _IN_MEMORY, len(self._held), size))
                self._held.append(b"".join(pieces))
                return
        place = self._write(pieces)
        with self._lock:
            self._records[key].extend((origin, *place, size))

    def records(self, key: Hashable) -> list[_Record]:
        """In the order of their origin, whichever thread was first."""
        numbers = iter(self._records.get(key, ()))
        return sorted(map(_Record, numbers, numbers, numbers, numbers))

    def body(self, record: _Record) -> Any:
        _, file, offset, size = record
        if file == _IN_MEMORY:
            return _body_in(memoryview(bytearray(self._held[offset])))
        content, done = np.empty(size, np.uint8).data, 0
        while done < size:  # one call reads at most 2 GB
            done += os.preadv(file, [content[done:]], offset + done)
        return _body_in(content)

    def bodies(self, key: Hashable) -> Iterator[Any]:
        return map(self.body, self.records(key))

    def _write(self, pieces: Sequence[memoryview]) -> tuple[int, int]:
        try:
            if (thread := threading.get_ident()) not in self._files:
                self._files[thread] = tempfile.TemporaryFile()  # noqa: SIM115 (closed with this object)
            file = self._files[thread]
            offset = file.tell()
            file.writelines(pieces)
            file.flush()
        except OSError as error:
            raise OutputError(
                f"cannot write temporary files in {tempfile.gettempdir()}: {error.strerror}. "
                "Set TMPDIR to a folder with more room"
            ) from None
        return file.fileno(), offset


def _pieces_of(body: object) -> list[memoryview]:
    """Their sizes, the pickle and its arrays. Pickle would hold the GIL while it copied those."""
    arrays: list[pickle.PickleBuffer] = []
    content = pickle.dumps(body, pickle.HIGHEST_PROTOCOL, buffer_callback=arrays.append)
    pieces = [memoryview(content), *(buffer.raw() for buffer in arrays)]
    sizes = memoryview(array("q", [len(pieces), *(piece.nbytes for piece in pieces)]))
    return [
        part for piece in (sizes, *pieces) for part in (piece, memoryview(bytes(-piece.nbytes % _ALIGNMENT)))
    ]


def _body_in(content: memoryview) -> Any:
    numbers, pieces = content.cast("q"), []
    end = numbers.itemsize * (1 + numbers[0])
    for size in numbers[1 : 1 + numbers[0]]:
        start = end + -end % _ALIGNMENT
        pieces.append(content[start : (end := start + size)])
    return pickle.loads(pieces[0], buffers=pieces[1:])


def _discard(files: Iterable[IO[bytes]]) -> None:
    for file in files:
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
