"""Whatever a scan finds out about its rows is an aggregator with a mergeable state."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Generic, TypeVar

from binmetrics_spark.counts.groups import Cell
from binmetrics_spark.counts.rows import Rows
from binmetrics_spark.counts.state import BUCKET_BINS, Counts
from binmetrics_spark.plan import Plan

Item = TypeVar("Item")
State = TypeVar("State")


class Aggregator(ABC, Generic[Item, State]):
    """Every task adds its items to a copy of it. The copies' states are then merged into this one."""

    state: State
    # Above 0, it also sends `Shuffle`s to so many shards, which is for what the driver could not hold.
    shards = 0
    topic = ""  # under which the stages before it may `Collect` states for it

    @abstractmethod
    def add(self, item: Item) -> Iterable[Any] | None:
        """What it returns is passed on at once."""

    def close(self) -> Iterable[Any]:
        """Likewise, after a task's last item."""
        return ()

    def reduce(self, shard: int, sent: Iterator[Any]) -> State:
        """The state of all that was sent to one shard."""
        raise NotImplementedError

    @abstractmethod
    def merge(self, other: State) -> None: ...


class CellAggregator(Aggregator[Rows, None]):
    """Its state is the counts that it passes on. They are stored by day, and merged into every group."""

    state = None

    def __init__(self, plan: Plan) -> None:
        self.plan = plan

    @property
    def sums(self) -> Mapping[str, tuple[int, ...]]:
        """The name and shape of each sum that a cell gets. Stored counts that lack a name are made again."""
        return {}

    @property
    def bucket_bins(self) -> int:
        """With `unit`, the most bins of a bucket's histogram."""
        return BUCKET_BINS

    @abstractmethod
    def add(self, item: Rows) -> Iterable[Counts[Cell]]:
        """A cell may come out more than once."""

    def add_histograms(self, item: Rows, counted: Sequence[Counts[Cell]]) -> Iterable[Counts[Cell]]:
        """In place of `add`, for rows whose sums are `counted` already."""
        return ()

    def merge(self, other: None) -> None:
        """Counts merge by themselves."""
