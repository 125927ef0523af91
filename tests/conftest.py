import gc
import os
import sys

import pytest

from binmetrics_spark.cli import main
from binmetrics_spark.engine.choice import SIGNS_OF_SPARK
from binmetrics_spark.engine.session import running_session
from tests.support.processes import QUICK_JVM

os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
os.environ["PYSPARK_PYTHON"] = sys.executable
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"


for name in SIGNS_OF_SPARK:
    os.environ.pop(name, None)


@pytest.hookimpl(tryfirst=True, wrapper=True)
def pytest_collection_modifyitems(items):
    """Spark's tests run last: once the session is up, `engine = "auto"` chooses it."""
    for item in items:
        if "spark" in item.fixturenames or item.get_closest_marker("cluster"):
            item.add_marker(pytest.mark.spark)
    yield
    items.sort(key=lambda item: bool(item.get_closest_marker("spark")))


def pytest_collection_finish():
    """Every full collection would walk through all the libraries that the tests import."""
    gc.freeze()


@pytest.fixture(autouse=True)
def _unmarked_tests_start_no_session(request):
    yield
    assert request.node.get_closest_marker("spark") or not running_session()


@pytest.fixture(params=["local", pytest.param("spark", marks=pytest.mark.spark)])
def engine(request):
    if request.param == "spark":
        request.getfixturevalue("spark")
    return request.param


@pytest.fixture(scope="session")
def spark(tmp_path_factory):
    """One session for all tests, with a real metastore, and a time zone that would show if it leaked."""
    from pyspark.sql import SparkSession

    home = tmp_path_factory.mktemp("spark")
    settings = {
        "spark.master": "local[2,2]",  # a task may fail once
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.sql.session.timeZone": "Pacific/Kiritimati",
        "spark.sql.shuffle.partitions": "2",
        "spark.sql.catalogImplementation": "hive",
        "spark.sql.warehouse.dir": str(home / "warehouse"),
        "spark.hadoop.javax.jdo.option.ConnectionURL": f"jdbc:derby:;databaseName={home}/derby;create=true",
        "spark.driver.extraJavaOptions": f"-Dderby.system.home={home} {QUICK_JVM}",
        # A filesystem that only Hadoop can open.
        "spark.hadoop.fs.viewfs.mounttable.test.link./data": tmp_path_factory.getbasetemp().as_uri(),
    }
    session = SparkSession.builder.config(map=settings).getOrCreate()
    session.sparkContext.setLogLevel("OFF")
    yield session
    session.stop()


@pytest.fixture(scope="session")
def demo_output(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo") / "binmetrics-demo"
    assert main(["demo", "--output", str(folder)]) == 0
    return folder / "results"
