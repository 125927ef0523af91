"""The output folder: runs and their commits, table files, stored counts, and the catalog."""
