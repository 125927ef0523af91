"""The look that all figures share."""

from collections.abc import Sequence
from typing import Any

import plotly.graph_objects as go

# Okabe and Ito's, as in the report. Lines differ in their dashes too.
_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00")
_DASHES = ("solid", "dash", "dot", "dashdot", "longdash")
GREY = "#8a94a3"
PERCENT = {"tickformat": ".4~p", "hoverformat": ".3~p"}
UNIT_RANGE = PERCENT | {"range": [-0.02, 1.03]}


def colour(index: int) -> str:
    return _COLOURS[index % len(_COLOURS)]


def line_style(index: int) -> dict[str, Any]:
    return {"color": colour(index), "dash": _DASHES[index % len(_DASHES)], "width": 2}


def guide(x: Sequence[float], y: Sequence[float], name: str) -> go.Scatter:
    line = {"color": GREY, "width": 1, "dash": "dot"}
    return go.Scatter(x=x, y=y, name=name, line=line, mode="lines", hoverinfo="skip")


def titled(figure: go.Figure, title: str, caption: str) -> go.Figure:
    return figure.update_layout(
        title=f"{title}: {caption}" if caption else title, showlegend=True, hoverlabel={"namelength": -1}
    )
