"""`binmetrics diagnose` for spark-submit."""

import sys

from binmetrics_spark.cli import main

if __name__ == "__main__":
    sys.exit(main(["diagnose", *sys.argv[1:]]))
