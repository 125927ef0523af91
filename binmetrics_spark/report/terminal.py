"""A result as text: the key figures, then the findings, each after a word to search a log for."""

import io
from collections.abc import Iterator, Sequence
from itertools import accumulate

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from binmetrics_spark.report import wording
from binmetrics_spark.report.caveats import independence
from binmetrics_spark.report.findings import findings_of, shortlist, with_advice
from binmetrics_spark.report.headline import Figure, KeyTable, key_table, scope
from binmetrics_spark.report.heads import head_table
from binmetrics_spark.report.view import View
from binmetrics_spark.tables.reading import Tables

_MOST_CLASSES = 10
_MOST_OF_A_KIND = 8
_LOG_WIDTH, _GAP = 120, 3
_STYLES = {"failed": "bold red", "alert": "bold red", "ok": "blue"}


def summary_text(tables: Tables) -> str:
    text = io.StringIO()
    print_summary(tables, None, Console(file=text, force_terminal=False, force_jupyter=False))
    return text.getvalue().rstrip("\n")


def print_summary(tables: Tables, job: str | None, console: Console, is_brief: bool = False) -> None:
    """Of one job or of all. A brief one has only the gist of the findings that matter most."""
    view = View(tables, _MOST_CLASSES)
    findings, rest = shortlist(findings_of(view, job), _MOST_OF_A_KIND)
    if is_brief:
        rest += [f for f in findings if not (f.needs_attention or f.level in ("verdict", "ok"))]
        findings = [finding._replace(text=finding.lead) for finding in findings if finding not in rest]
    lines = [*_figures(view, console)] if job in (None, "evaluate") and view.models else []
    for finding in findings if is_brief else with_advice(findings):
        style = _STYLES.get(finding.level, "yellow" if finding.needs_attention else "bold")
        lines.append(Text.assemble((f"{finding.level}:", style), " ", finding.text))
    if rest:
        lines.append(Text(f"and {len(rest):,} more, which the report and the result tables list"))
    if not is_brief and (assumed := independence(view, job)):
        lines.append(Text(assumed, "dim"))
    # Rich looks for markup in strings but not in `Text`.
    for line in lines:
        console.print(line, soft_wrap=True)


def _figures(view: View, console: Console) -> Iterator[Text]:
    table, width = key_table(view, _MOST_CLASSES), console.width if console.is_terminal else _LOG_WIDTH
    yield Text(scope(view))
    yield from _aligned(_key_rows(table, view.level), width)
    yield from map(Text, table.notes)
    for model, matrix in table.matrices:
        counts = zip(matrix.classes, matrix.counts, strict=True)
        rows = [[f"actual {name}", *map(wording.count, of_class)] for name, of_class in counts]
        yield from _aligned([[f"Predicted by {model}", *matrix.classes], *rows], width)
        yield from [Text(matrix.remark)] * bool(matrix.classes_left_out)
    if view.heads.classes and (classes := head_table(view, _MOST_CLASSES)):
        rows = [[f"class {row.title}{row.caveat}", *(of.value for of in row.figures)] for row in classes.rows]
        yield from _aligned([["Weakest first", *classes.titles], *rows], width)
        if classes.left_out:
            yield Text(f"{classes.left_out:,} stronger classes are in the result tables")


def _key_rows(table: KeyTable, level: str) -> list[list[str]]:
    def cell(figure: Figure | None) -> str:
        return "" if figure is None else figure.value + f" ({figure.remark})" * bool(figure.remark)

    rows = (*table.setting, *table.figures, *table.counts, *table.asked)
    return [[f"With {level} intervals", *table.titles], *([row.title, *map(cell, row.cells)] for row in rows)]


def _aligned(rows: Sequence[Sequence[str]], width: int) -> Iterator[Text]:
    """Columns that do not fit beside the others go below them, since a number must not be cut or wrapped."""
    first, *widths = (max(map(cell_len, column)) + _GAP for column in zip(*rows, strict=True))
    start = 0
    while start < len(widths):
        stop = start + max(sum(first + used <= width + _GAP for used in accumulate(widths[start:])), 1)
        for number, (title, *cells) in enumerate(rows):
            padded = zip([title, *cells[start:stop]], [first, *widths[start:stop]], strict=True)
            line = "".join(text + " " * (room - cell_len(text)) for text, room in padded)
            yield Text(line.rstrip(), "" if number else "bold")
        start = stop
