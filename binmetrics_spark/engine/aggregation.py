"""The one scan: every aggregator sees every item once."""

from collections.abc import Iterator, Sequence
from copy import deepcopy
from typing import Any, TypeVar

from binmetrics_spark.counts.aggregator import Aggregator
from binmetrics_spark.engine.dataset import Collect, Dataset, Engine, Outputs, Shuffle, Slot

Item = TypeVar("Item")
_STATE = "state"


def aggregate(
    engine: Engine,
    items: Dataset[Item],
    aggregators: Sequence[Aggregator[Item, Any]],
    doing: str,
    persists: bool = False,
) -> Outputs:
    """Leaves the state of all items in each of the `aggregators`."""
    # Each one's partitions follow those of the one before it.
    places = [(index, at) for index, its in enumerate(aggregators) for at in range(its.partitions)]

    def add_up(items: Iterator[Item]) -> Iterator[Any]:
        copies = deepcopy(aggregators)
        for item in items:
            for index, copy in enumerate(copies):
                yield from passed_on(index, copy.add(item) or ())
        for index, copy in enumerate(copies):
            yield from passed_on(index, copy.close())
            yield Collect(_STATE, (index, copy.state))

    def passed_on(index: int, outputs: Any) -> Iterator[Any]:
        first = sum(its.partitions for its in aggregators[:index])
        return (Shuffle(first + its.slot, its.body) if isinstance(its, Shuffle) else its for its in outputs)

    def reduce(received: Slot) -> Collect:
        index, partition = places[received[0]]
        return Collect(_STATE, (index, aggregators[index].reduce(partition, received[1])))

    scan: Dataset[Any] = items.through(add_up)
    if places:
        scan = scan.shuffle(min(max(scan.tasks, engine.cores), len(places)), in_turn=True).map(reduce)
    outputs = engine.run(scan, doing, persists)
    for index, state in outputs.collected[_STATE]:
        aggregators[index].merge(state)
    for aggregator in aggregators:
        for state in outputs.collected[aggregator.topic]:
            aggregator.merge(state)
    return outputs
