"""Runs the command, and kills its whole process group at a chosen point.

dying.py step N ARGUMENTS...    after the driver's Nth change to the output folder
dying.py file N ARGUMENTS...    as soon as N new files are there, whoever is writing them
"""

import os
import signal
import sys
import threading
import time
from itertools import count
from pathlib import Path

from binmetrics_spark.cli import main
from binmetrics_spark.filesystems.paths import StoragePath


def die():
    os.killpg(os.getpid(), signal.SIGKILL)


def die_after_step(number):
    steps = count(1)

    def counting(change):
        def changed(*arguments):
            result = change(*arguments)
            if next(steps) == number:
                die()
            return result

        return changed

    for name in ("_write", "put", "link_from", "remove"):
        setattr(StoragePath, name, counting(getattr(StoragePath, name)))


def die_at_file(number, output):
    def files():
        return sum(len(names) for _, _, names in os.walk(output))

    before = files()
    while files() < before + number:
        time.sleep(0.001)
    die()


if __name__ == "__main__":
    kind, number, *arguments = sys.argv[1:]
    if kind == "step":
        die_after_step(int(number))
    else:
        output = Path(arguments[arguments.index("--output") + 1])
        threading.Thread(target=die_at_file, args=(int(number), output), daemon=True).start()
    sys.exit(main(arguments))
