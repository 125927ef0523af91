"""Which feature is behind an incident, from the counts of its periods and of those before it.

A feature can explain it by its `values`, which moved, or by the `outcomes` in some of its bins.
"""
