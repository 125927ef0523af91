"""Plotly figures of the result tables, for notebooks."""
