import os
import sys

import pytest
from pyspark.sql import SparkSession

from binmetrics_spark.cli import main

os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
os.environ["PYSPARK_PYTHON"] = sys.executable
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"


def pytest_collection_modifyitems(items):
    for item in items:
        if "spark" in item.fixturenames:
            item.add_marker(pytest.mark.spark)


@pytest.fixture(scope="session")
def spark(tmp_path_factory):
    """One session for all tests, with a real metastore, and a time zone that would show if it leaked."""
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
        "spark.driver.extraJavaOptions": f"-Dderby.system.home={home} -XX:TieredStopAtLevel=1",
        # A filesystem that only Hadoop can open.
        "spark.hadoop.fs.viewfs.mounttable.test.link./data": tmp_path_factory.getbasetemp().as_uri(),
    }
    session = SparkSession.builder.config(map=settings).getOrCreate()
    session.sparkContext.setLogLevel("OFF")
    yield session
    session.stop()


@pytest.fixture(scope="session")
def demo_output(spark, tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo") / "binmetrics-demo"
    assert main(["demo", "--output", str(folder)]) == 0
    return folder / "results"
