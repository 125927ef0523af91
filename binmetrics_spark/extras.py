"""The libraries that only some features need."""

from importlib import import_module
from typing import Any

from binmetrics_spark.errors import SettingsError, quoted

# As in pyproject.toml. A job that is shipped as a zip has no metadata to read them from.
EXTRAS = {
    "delta": ["deltalake>=1.7"],
    "iceberg": ["pyiceberg>=0.12"],
    "notify": ["apprise>=2.4"],
    "mlflow": ["mlflow-skinny>=2.22", "sqlalchemy", "alembic"],
}


def install_line(extra: str) -> str:
    """It names the libraries, and so works in any folder, however this package was installed."""
    return f"the extra binmetrics-spark[{extra}]: `pip install {' '.join(map(quoted, EXTRAS[extra]))}`."


def imported(module: str, extra: str) -> Any:
    try:
        return import_module(module)
    except ImportError:
        raise SettingsError(f"{module} is not installed. It comes with {install_line(extra)}") from None
