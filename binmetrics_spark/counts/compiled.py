"""Loading Numba's loops, which takes about a second and so is left to jobs that gain more than that."""

import threading
from functools import cache
from types import ModuleType

from binmetrics_spark.errors import first_line, log

# For less, NumPy is done before Numba has loaded. A frame has no files, so each task goes by its rows.
COMPILED_FROM_BYTES, COMPILED_FROM_ROWS = 64 << 20, 1 << 22
# Fewer items are not worth compiling a loop for.
COMPILED_FROM_ITEMS = 1 << 14
_LOADING = threading.Lock()


def load_loops() -> ModuleType | None:
    """None where Numba is missing, does not suit this NumPy, or is switched off."""
    with _LOADING:
        return _imported()


def gains_by_loops(nbytes: float) -> bool:
    return nbytes >= COMPILED_FROM_BYTES


def load_loops_for(nbytes: float) -> ModuleType | None:
    return load_loops() if gains_by_loops(nbytes) else None


def loaded_loops() -> ModuleType | None:
    """For the loops that give NumPy's very bits, so that it cannot show whether they were loaded."""
    return load_loops() if _imported.cache_info().currsize else None


def loops_for(items: int) -> ModuleType | None:
    """The same, unless the items are so few that NumPy will do."""
    return loaded_loops() if items >= COMPILED_FROM_ITEMS else None


@cache
def _imported() -> ModuleType | None:
    try:
        from binmetrics_spark.counts import loops
    except (ImportError, OSError) as error:
        log.info("counting with NumPy: %s", first_line(error))
        return None
    return loops if loops.ARE_COMPILED else None
