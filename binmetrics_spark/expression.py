"""A parsed condition, in a form that executors can use without the SQL parser."""

from typing import Any, NamedTuple

CONNECTIVES = ("and", "or", "not")


class Expression(NamedTuple):
    """The operand of a `column` is its name, and that of a `literal` its value. Others are expressions."""

    operator: str
    operands: tuple[Any, ...]

    def leaves(self, operator: str) -> list[Any]:
        if self.operator in ("column", "literal"):
            return list(self.operands) if self.operator == operator else []
        return [leaf for operand in self.operands for leaf in operand.leaves(operator)]

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(self.leaves("column")))
