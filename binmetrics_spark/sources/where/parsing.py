"""Spark SQL to an `Expression`. The text itself never runs, and only what is listed here gets through."""

import math
import re
from contextlib import suppress
from datetime import date
from decimal import Decimal

import sqlglot
from sqlglot import exp

from binmetrics_spark.counts.periods import parse_time
from binmetrics_spark.errors import SettingsError, first_line, quoted
from binmetrics_spark.expression import CONNECTIVES, Expression
from binmetrics_spark.sources.where.arithmetic import MOST_DIGITS

MOST_CHARACTERS = 100_000
# Nested deeper, a condition would exhaust the stack when it is sent to a task.
_MOST_LEVELS = 50
_PREDICATES: dict[type, str] = {
    exp.EQ: "=",
    exp.NEQ: "<>",
    exp.LT: "<",
    exp.LTE: "<=",
    exp.GT: ">",
    exp.GTE: ">=",
    exp.NullSafeEQ: "<=>",
    exp.Is: "<=>",
    exp.Like: "like",
    exp.ILike: "ilike",
    exp.In: "in",
    exp.Not: "not",
}
_FUNCTIONS: dict[type, str] = {
    exp.Add: "+",
    exp.Sub: "-",
    exp.Mul: "*",
    exp.Div: "/",
    exp.Mod: "%",
    exp.Abs: "abs",
    exp.Coalesce: "coalesce",
    exp.Length: "length",
    exp.Lower: "lower",
    exp.Upper: "upper",
}
_OPERANDS = ("this", "expression", "expressions")
# What the parser notes beside the operands and we can honour. Any other note may change the meaning.
_KNOWN_NOTES = {*_OPERANDS, "low", "high", "negate", "safe", "is_nvl"}
_SUPPORTED = (
    "It takes comparisons, AND, OR, NOT, IN, BETWEEN, LIKE, IS NULL, arithmetic, "
    "and abs, coalesce, length, lower and upper"
)


def parse_condition(text: str, setting: str = "where") -> Expression:
    try:
        return _parsed(text)
    except SettingsError as problem:
        raise SettingsError(f"`{setting}` {problem}") from None


def _parsed(text: str) -> Expression:
    if len(text) > MOST_CHARACTERS:
        raise SettingsError(f"has more than {MOST_CHARACTERS:,} characters")
    try:
        condition = _converted(sqlglot.condition(text, dialect="spark"), 0)
    except sqlglot.ParseError as error:
        near = next((f" near {quoted(found['highlight'][:60])}" for found in error.errors), "")
        raise SettingsError(f"is not a SQL condition{near}. Write it like: amount > 0") from None
    except sqlglot.TokenError as error:
        raise SettingsError(f"has an unclosed quote or comment: {first_line(error)}") from None
    except RecursionError:
        raise _too_deep() from None
    _require_predicates(condition)
    return condition


def column_sql(name: str) -> str:
    """As a condition names the column: in backticks only if it must be."""
    with suppress(SettingsError):
        is_plain = re.fullmatch(r"[A-Za-z_][\w.]*", name, re.ASCII)
        if is_plain and parse_condition(f"{name} < 1 AND {name} IS NULL").leaves("column") == [name] * 2:
            return name
    return f"`{name.replace('`', '``')}`"


def _converted(node: exp.Expr, level: int) -> Expression:
    def made_of(operator: str, *operands: exp.Expr) -> Expression:
        return Expression(operator, tuple(_converted(operand, level + 1) for operand in operands))

    if level > _MOST_LEVELS:
        raise _too_deep()
    if isinstance(node, exp.Column) and all(isinstance(part, exp.Identifier) for part in node.parts):
        return Expression("column", (".".join(part.name for part in node.parts),))
    if literal := _literal(node):
        return literal
    if any(value and key not in _KNOWN_NOTES for key, value in node.args.items()):
        raise _unsupported(node)
    if isinstance(node, exp.Paren):
        return _converted(node.this, level + 1)
    if isinstance(node, exp.And | exp.Or):
        return made_of(node.key, *node.flatten())
    if isinstance(node, exp.Neg):
        return made_of("-", exp.Literal.number(0), node.this)
    if isinstance(node, exp.NullSafeNEQ):
        return Expression("not", (made_of("<=>", node.this, node.expression),))
    if isinstance(node, exp.Between):
        ends = (made_of(">=", node.this, node.args["low"]), made_of("<=", node.this, node.args["high"]))
        found = Expression("and", ends)
    elif operator := (_PREDICATES | _FUNCTIONS).get(type(node)):
        found = made_of(operator, *filter(None, [node.this, node.expression, *node.expressions]))
        _require_literals(found, node)
    else:
        raise _unsupported(node)
    return Expression("not", (found,)) if node.args.get("negate") else found


def _literal(node: exp.Expr) -> Expression | None:
    if isinstance(node, exp.Null | exp.Boolean) or node.is_string:
        return Expression("literal", (node.to_py(),))
    if node.is_number:
        number = node.to_py()
        if not math.isfinite(float(str(number))):
            raise SettingsError(f"has the number {node.sql()[:60]}, which is too large")
        # As in Spark, 4.35 is exact, and only a number with an exponent is a double.
        is_double = "e" in node.sql().lower() or len(Decimal(number).as_tuple().digits) > MOST_DIGITS
        return Expression("literal", (float(str(number)) if is_double else number,))
    if isinstance(node, exp.Cast) and node.this.is_string and node.to.is_type(*exp.DataType.TEMPORAL_TYPES):
        if not (moment := parse_time(node.this.name)):
            raise SettingsError(f"has the time {quoted(node.this.name)}. Write it like: 2026-01-31")
        day = date(moment.year, moment.month, moment.day)
        value = day if node.to.is_type("date") else node.this.name.strip()
        return Expression("time", (Expression("literal", (value,)),))
    return None


def _require_literals(found: Expression, node: exp.Expr) -> None:
    _, *listed = found.operands
    if found.operator in ("like", "ilike") and not (
        listed[0].operator == "literal" and node.expression.is_string
    ):
        raise SettingsError(f"has {_shown(node)}, whose pattern must be quoted text")
    if found.operator == "in" and not (listed and {item.operator for item in listed} <= {"literal", "time"}):
        raise SettingsError(f"has {_shown(node)}, whose list must hold values. Text needs quotes")


def _require_predicates(condition: Expression) -> None:
    if condition.operator in CONNECTIVES:
        for operand in condition.operands:
            _require_predicates(operand)
    elif not condition.columns and (texts := [v for v in condition.leaves("literal") if isinstance(v, str)]):
        raise SettingsError(
            f"takes {quoted(texts[0])} for text, and so tests no column there. "
            "Write a column's name without quotes, or in backticks"
        )
    elif condition.operator not in (*_PREDICATES.values(), "column", "literal", "coalesce"):
        raise SettingsError("must be true or false for each row. Write it like: amount > 0")


def _unsupported(node: exp.Expr) -> SettingsError:
    if node.find(exp.Query):
        return SettingsError(f"cannot hold a subquery: {_shown(node)}")
    if isinstance(node, exp.Concat) and all(part.is_string for part in node.expressions):
        return SettingsError("has two texts side by side. Write a quote inside a text as \\'")
    return SettingsError(f"cannot hold {_shown(node)}. {_SUPPORTED}")


def _too_deep() -> SettingsError:
    return SettingsError(f"is nested more than {_MOST_LEVELS} levels deep")


def _shown(node: exp.Expr) -> str:
    return quoted(node.sql("spark", unsupported_level=sqlglot.ErrorLevel.IGNORE)[:80])
