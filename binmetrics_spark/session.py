"""Starting Spark where no session is active."""

import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from pyspark.sql import SparkSession

from binmetrics_spark.errors import SettingsError


def active_session() -> SparkSession:
    return SparkSession.getActiveSession() or start_session()


def start_session(quiet: bool = False, with_metastore: bool = False) -> SparkSession:
    is_submitted = "PYSPARK_GATEWAY_PORT" in os.environ
    builder = SparkSession.Builder().appName("binmetrics")
    if "SPARK_REMOTE" in os.environ:
        return builder.getOrCreate()
    if not is_submitted:
        _require_java()
        # Without an activated environment, Spark's scripts and workers would take some other Python.
        os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    if with_metastore:  # Spark's default catalog would know no table, and forget ours on exit
        builder = builder.enableHiveSupport()
    if quiet:
        builder = builder.config(map={"spark.ui.showConsoleProgress": False, "spark.log.level": "OFF"})
    with _silenced_jvm() if quiet and not is_submitted else nullcontext():
        return builder.getOrCreate()


def _require_java() -> None:
    home = os.environ.get("JAVA_HOME")
    if not shutil.which("java", path=os.path.join(home, "bin") if home else None):
        where = f"in JAVA_HOME ({home})" if home else "on the PATH"
        raise SettingsError(
            f"Spark needs Java 17 or later, and there is none {where}. "
            "Install it with `apt install default-jre-headless` or `brew install openjdk@17`"
        )


@contextmanager
def _silenced_jvm() -> Iterator[None]:
    """The JVM inherits our standard error, and warns there before any logging can be set up."""
    with tempfile.TemporaryFile() as noise:
        original = os.dup(2)
        os.dup2(noise.fileno(), 2)
        try:
            yield
        except Exception:
            noise.seek(0)
            os.write(original, noise.read())
            raise
        finally:
            os.dup2(original, 2)
            os.close(original)
