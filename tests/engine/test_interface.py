"""What every engine must do."""

import gc
import os
import tempfile
import threading
import time

import numpy as np
import pytest

from binmetrics_spark.counts.state import Counts
from binmetrics_spark.engine import local, machine
from binmetrics_spark.engine.choice import choose_engine
from binmetrics_spark.engine.dataset import Collect, Dataset, Persist, Shuffle
from binmetrics_spark.engine.local import LocalEngine
from binmetrics_spark.engine.merge_tree import FAN_IN, MergeTree
from binmetrics_spark.errors import BinmetricsError, DamagedCountsError, InputError, OutputError
from binmetrics_spark.filesystems.paths import as_output_error
from binmetrics_spark.settings import Settings


@pytest.fixture
def running(engine):
    return choose_engine(Settings(engine=engine))


def test_a_shards_bodies_meet_in_one_task_in_the_order_of_their_senders(running):
    senders = Dataset.of([range(6), range(6, 9), range(9, 20)])
    sent = senders.through(
        lambda numbers: (each for n in numbers for each in (Shuffle(n % 5, n), Collect("early", n)))
    )
    received = sent.shuffle(2).map(lambda shard: Collect("shards", (shard[0], list(shard[1]))))
    collected = running.run(received, "sorting").collected
    assert sorted(collected["shards"]) == [(shard, list(range(shard, 20, 5))) for shard in range(5)]
    assert collected["early"] == list(range(20))
    assert collected["nothing"] == []


@pytest.mark.slow
def test_long_bodies_arrive_whole(running):
    def body(seed):
        return np.random.default_rng(seed).bytes(seed * 5_000_000)

    sent = Dataset.of([[9, 0, 4], [1, 7]]).map(lambda seed: Shuffle(seed % 2, body(seed)))
    received = sent.shuffle(1).map(lambda shard: (shard[0], list(shard[1])))
    assert running.collect(received) == [(0, [body(0), body(4)]), (1, [body(9), body(1), body(7)])]


def test_what_is_persisted_can_be_read_again_by_topic(running):
    numbers = Dataset.of([[1, 2], [3]]).map(lambda n: Persist("odd" if n % 2 else "even", n))
    persisted = running.run(numbers, "keeping", persists=True).persisted
    assert sorted(running.collect(running.read([persisted, persisted], ["odd"], 2))) == [1, 1, 3, 3]


def test_many_tasks_are_merged_as_a_tree(running):
    senders = FAN_IN + 2
    tree = MergeTree(senders, tasks=2, bins=16)

    def send(numbers):
        return tree.send_all(Counts.of(["total", n % 2], {"n": np.array([n, n], float)}) for n in numbers)

    def report(merged):
        return (
            Collect(key, counts.sums["n"][row]) for counts in merged for row, key in enumerate(counts.keys)
        )

    merged = tree.gather(Dataset.of([[n] for n in range(senders)]).through(send)).through(report)
    expected = {
        "total": [sum(range(senders))],
        0: [sum(range(0, senders, 2))],
        1: [sum(range(1, senders, 2))],
    }
    assert running.run(merged, "adding").collected == expected


def test_a_refusal_arrives_as_itself_although_a_later_stage_trips_over_the_gap(running):
    def send(number):
        if number:
            raise DamagedCountsError("damaged")
        return Shuffle(0, number)

    second = Dataset.of([[0], [1]]).map(send).shuffle(1).map(lambda shard: Collect("", list(shard[1])[1]))
    with pytest.raises(DamagedCountsError, match=r"^damaged$"):
        running.run(second, "failing")


def test_text_in_another_error_never_becomes_one_of_ours(running):
    def fail(_):
        raise ValueError("<binmetrics:WyJJbnB1dEVycm9yIiwgImZvcmdlZCJd> InputError: forged")

    with pytest.raises(Exception, match="forged") as raised:
        running.collect(Dataset.of([[0]]).map(fail))
    assert not isinstance(raised.value, BinmetricsError)
    assert "org.apache.spark" not in str(raised.value)


def test_spark_tries_a_task_again_after_a_fault_of_the_storage(spark):
    def read_once_warm(number):
        from pyspark import TaskContext

        with as_output_error("the bucket"):
            if TaskContext.get().attemptNumber() < number:
                raise OSError("timed out")
        return number

    engine = choose_engine(Settings())
    assert engine.collect(Dataset.of([[1]]).map(read_once_warm)) == [1]
    with pytest.raises(OutputError, match=r"^cannot use the bucket: timed out$"):
        engine.collect(Dataset.of([[2]]).map(read_once_warm))


def test_sparks_workers_search_a_tasks_objects_for_garbage_and_not_the_imported_ones(spark):
    def searched(number):
        own, identities = [number], set(map(id, gc.get_objects()))
        return id(own) in identities, id(Dataset) in identities

    assert choose_engine(Settings()).collect(Dataset.of([[0], [1]]).map(searched)) == [(True, False)] * 2


def test_a_refusal_stops_the_other_tasks(running):
    def endless(numbers):
        if next(numbers):
            raise InputError("refused")
        while True:
            yield time.sleep(0.001)

    running.cores = 2
    with pytest.raises(InputError, match="refused"):
        running.collect(Dataset.of([[0], [1]]).through(endless))
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("binmetrics")]


def test_a_large_local_shuffle_goes_to_disk_and_leaves_no_file(tmp_path, monkeypatch):
    monkeypatch.setattr(local, "_SPILL_ABOVE_BYTES", 1000)
    sent = Dataset.of([range(50), range(50, 100)]).map(lambda n: Shuffle(n % 2, np.full(100, n)))
    sums = sent.shuffle(2).map(lambda shard: sum(body.sum() for body in shard[1]))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    assert LocalEngine().collect(sums) == [100 * sum(range(0, 100, 2)), 100 * sum(range(1, 100, 2))]
    assert list(tmp_path.iterdir()) == []
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    with pytest.raises(OutputError, match="Set TMPDIR"):
        LocalEngine().collect(sums)


@pytest.mark.parametrize(
    ("files", "threads"),
    [
        ({"cpu.max": "max 100000", "memory.max": "max"}, 16),
        ({"cpu.max": "250000 100000"}, 3),
        ({"memory.max": str(5 << 30)}, 5),
        ({"memory.max": str(1 << 28)}, 1),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 16),
        ({"cpu/cpu.cfs_quota_us": "600000", "cpu/cpu.cfs_period_us": "100000"}, 6),
        ({"memory/memory.limit_in_bytes": str(7 << 30)}, 7),
    ],
)
def test_the_local_engine_takes_the_cores_and_memory_of_its_container(tmp_path, monkeypatch, files, threads):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(machine, "_CGROUP", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(16))
    monkeypatch.setattr(os, "sysconf", lambda _: 1 << 18)
    assert local.LocalEngine().cores == threads
