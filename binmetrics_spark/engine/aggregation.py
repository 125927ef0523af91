"""The one scan: every aggregator sees every item once."""

from collections.abc import Iterator, Sequence
from copy import deepcopy
from itertools import accumulate
from typing import Any, TypeVar

from binmetrics_spark.counts.aggregator import Aggregator
from binmetrics_spark.engine.dataset import Collect, Dataset, Engine, Outputs, Shard, Shuffle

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
    # Each one's shards follow those of the one before it.
    places = [(index, at) for index, aggregator in enumerate(aggregators) for at in range(aggregator.shards)]
    first_shards = [0, *accumulate(aggregator.shards for aggregator in aggregators)]
    # Threads fill the cached properties of what the originals share, which breaks a copy that is under way.
    blank = deepcopy(aggregators)

    def add_up(items: Iterator[Item]) -> Iterator[Any]:
        copies = deepcopy(blank)
        for item in items:
            for index, copy in enumerate(copies):
                yield from passed_on(index, copy.add(item) or ())
        for index, copy in enumerate(copies):
            yield from passed_on(index, copy.close())
            yield Collect(_STATE, (index, copy.state))

    def passed_on(index: int, outputs: Any) -> Iterator[Any]:
        return (
            Shuffle(first_shards[index] + output.shard, output.body)
            if isinstance(output, Shuffle)
            else output
            for output in outputs
        )

    def reduce(received: Shard) -> Collect:
        index, shard = places[received[0]]
        return Collect(_STATE, (index, aggregators[index].reduce(shard, received[1])))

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
