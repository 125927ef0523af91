"""Series of counts to findings, without an engine or I/O.

`coarsening.coarsen` shrinks each group. `signals.examine` tests whole series, each on its own, but a block
of them at once: see `panel.Panel`. `alerts.conclude` then weighs the segments of a period against each other,
and `grouping.Grouping` joins the episodes of all series. `attribution` names the features behind them.
"""
