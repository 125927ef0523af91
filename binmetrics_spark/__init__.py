"""ROC, precision/recall and drift for binary classifiers, on Spark or in this process."""

from importlib import import_module
from typing import Any

from binmetrics_spark.errors import BinmetricsError, InputError, OutputError, SettingsError
from binmetrics_spark.version import VERSION as __version__

__all__ = [
    "BinmetricsError",
    "InputError",
    "OutputError",
    "Result",
    "SettingsError",
    "__version__",
    "compare",
    "diagnose",
    "evaluate",
    "load",
    "monitor",
]


def __getattr__(name: str) -> Any:
    # Executors import this package too, and need not have the driver's libraries.
    if name in __all__:
        return getattr(import_module("binmetrics_spark.api"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
