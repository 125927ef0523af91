"""Labels in a table of their own, joined to the predictions by id. Start at `source.py`."""
