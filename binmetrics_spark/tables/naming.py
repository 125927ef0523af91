"""Between the names of models that include their head, and the columns `head` and `model` of the tables."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Protocol, Self

import pyarrow as pa

from binmetrics_spark.counts.categorical import Categorical, cross
from binmetrics_spark.heads import ALL_CLASSES, Heads
from binmetrics_spark.tables.building import TablePart
from binmetrics_spark.tables.reading import Where, kept
from binmetrics_spark.tables.schemas import SCHEMAS, TEXT


class Readable(Protocol):
    def read(self, name: str, where: Where | None, columns: Sequence[str] | None) -> pa.Table: ...


class Naming(NamedTuple):
    heads: Heads
    only_head: str  # what the tables call it

    @classmethod
    def of(cls, heads: Heads, is_binary: bool) -> Self:
        return cls(heads, (is_binary and heads.first_label) or ALL_CLASSES)

    def of_outputs(self, outputs: Iterator[Any]) -> Iterator[Any]:
        """A stage's result rows get both columns, as they are written."""
        return (self._with_heads(output) if isinstance(output, TablePart) else output for output in outputs)

    def _with_heads(self, part: TablePart) -> TablePart:
        rows, models = part.rows, part.rows["model"].combine_chunks()
        coded = models.dictionary_encode()
        named = [self.heads.named(model) for model in coded.dictionary.to_pylist()]
        columns = {
            "head": [head or self.only_head for head, _ in named],
            "model": [name for _, name in named],
        }
        for column in columns if self.heads.names else ["head"]:
            values = pa.array(columns[column], TEXT)
            values = values.dictionary_encode() if pa.types.is_dictionary(models.type) else values
            rows = rows.set_column(rows.column_names.index(column), column, values.take(coded.indices))
        return TablePart(part.name, rows)


def read_by_model(
    tables: Readable,
    heads: Heads,
    name: str,
    where: Where | None = None,
    columns: Sequence[str] | None = None,
) -> pa.Table:
    """With `model` as the jobs name it, in the rows and in `where`."""
    if not heads.names:
        return tables.read(name, where, columns)
    where, columns = dict(where or {}), list(columns or SCHEMAS[name].names)
    wanted = {"model": where.pop("model")} if "model" in where else {}
    if wanted:
        where["head"] = {heads.named(str(model)).head for model in wanted["model"]}
    rows = tables.read(name, where, list(dict.fromkeys([*columns, "head", "model"])))
    of_heads, names = (
        rows[key].combine_chunks().fill_null("").dictionary_encode() for key in ("head", "model")
    )
    pairs = cross(
        *(Categorical(each.indices.to_numpy(), each.dictionary.to_pylist()) for each in (of_heads, names))
    )
    models = pa.array([heads.model_of(*pair) for pair in pairs.values], TEXT).take(pairs.codes)
    return kept(rows.set_column(rows.column_names.index("model"), "model", models), wanted).select(columns)
