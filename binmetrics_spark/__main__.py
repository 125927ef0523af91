"""The command as a process of its own."""

import gc
import sys


def run() -> int:
    # Searching the libraries for cycles, while they are imported and again at the exit, would take a second.
    gc.set_threshold(100_000)
    from binmetrics_spark.cli import main

    try:
        return main()
    finally:
        gc.freeze()


if __name__ == "__main__":
    sys.exit(run())
