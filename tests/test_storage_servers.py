"""Input and output on servers that check credentials: SeaweedFS for S3, and Azurite."""

import base64
import json
import socket
import sys
from contextlib import suppress

import pyarrow.fs as pafs
import pytest
from deltalake import write_deltalake
from pyiceberg.catalog.sql import SqlCatalog
from sklearn.metrics import roc_auc_score

import binmetrics_spark as bm
from binmetrics_spark.filesystems.paths import locate
from tests.support.files import ROOT, assert_same_tables, predictions, row_of, run_of, write, write_days
from tests.support.processes import SPARK_BIN, free_port, run, serving, wait_until, write_core_site

pytestmark = pytest.mark.servers

KEY, SECRET = "dummy-id", "dummy-secret"
ACCOUNT_KEY = base64.b64encode(b"dummy account key").decode()


def succeeds(action):
    with suppress(OSError):
        action()
        return True
    return False


def is_listening(port):
    return succeeds(lambda: socket.create_connection(("127.0.0.1", port)).close())


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    """Hadoop's settings for the bucket `lake`. The general keys are wrong, and the bucket's own right."""
    home, port = tmp_path_factory.mktemp("s3"), free_port()
    user = {"name": "job", "credentials": [{"accessKey": KEY, "secretKey": SECRET}], "actions": ["Admin"]}
    (home / "users.json").write_text(json.dumps({"identities": [user]}))
    others = (f"{name}.port{kind}" for name in ("master", "volume", "filer") for kind in ("", ".grpc"))
    with serving(
        *("weed", "server", f"-dir={home}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false"),
        *("-s3", f"-s3.port={port}", f"-s3.config={home}/users.json", "-s3.port.iceberg=0"),
        *(f"-{name}={free_port()}" for name in (*others, "s3.port.grpc")),
        *("-master.volumeSizeLimitMB=64", "-volume.max=100"),
        log=home / "log",
    ):
        wait_until(lambda: is_listening(port))
        keys = {"access_key": KEY, "secret_key": SECRET, "region": "us-east-1"}
        admin = pafs.S3FileSystem(
            endpoint_override=f"http://127.0.0.1:{port}", allow_bucket_creation=True, **keys
        )
        wait_until(lambda: succeeds(lambda: admin.create_dir("lake")))
        settings = {"endpoint": f"127.0.0.1:{port}", "connection.ssl.enabled": "false"}
        settings |= {"endpoint.region": "us-east-1", "access.key": "other", "secret.key": "wrong"}
        settings |= {"bucket.lake.access.key": KEY, "bucket.lake.secret.key": SECRET}
        yield {f"fs.s3a.{name}": value for name, value in settings.items()}


@pytest.fixture(scope="module")
def azure(tmp_path_factory):
    home, port = tmp_path_factory.mktemp("azure"), free_port()
    with serving(
        *("azurite-blob", "--blobHost", "127.0.0.1", "--blobPort", port, "--inMemoryPersistence"),
        *("--skipApiVersionCheck", "--disableTelemetry", "--silent"),
        # Some of its answers to a delete end only when it closes the connection.
        *("--blobKeepAliveTimeout", 1),
        log=home / "log",
        AZURITE_ACCOUNTS=f"shop:{ACCOUNT_KEY}",
    ):
        wait_until(lambda: is_listening(port))
        address = {f"{name}_storage_authority": f"127.0.0.1:{port}" for name in ("blob", "dfs")}
        address |= {f"{name}_storage_scheme": "http" for name in ("blob", "dfs")}
        pafs.AzureFileSystem("shop", account_key=ACCOUNT_KEY, **address).create_dir("lake")
        settings = {"abfs.endpoint": f"127.0.0.1:{port}", "always.use.https": "false"}
        settings["account.key.shop.blob.core.windows.net"] = ACCOUNT_KEY
        yield {f"fs.azure.{name}": value for name, value in settings.items()}


@pytest.fixture
def configure(tmp_path, monkeypatch):
    return lambda settings: monkeypatch.setenv(
        "HADOOP_CONF_DIR", str(write_core_site(tmp_path / "conf", settings))
    )


@pytest.fixture(
    params=["s3a://lake", "abfs://lake@shop.dfs.core.windows.net", "wasb://lake@shop.blob.core.windows.net"]
)
def store(request, configure, tmp_path):
    """A folder on the server, which only `core-site.xml` says how to reach."""
    configure(request.getfixturevalue("s3" if request.param.startswith("s3") else "azure"))
    return f"{request.param}/{request.param[:4].rstrip(':')}-{tmp_path.name}"


def upload(folder, uri):
    for path in (path for path in folder.rglob("*") if path.is_file()):
        locate(f"{uri}/{path.relative_to(folder)}", None).put(path.read_bytes())


def submit(job, *arguments, options=()):
    spark = (SPARK_BIN / "spark-submit", "--master", "local[2]", "--conf", "spark.ui.enabled=false", *options)
    return run(*spark, "--conf", "spark.driver.host=127.0.0.1", ROOT / f"jobs/{job}.py", *arguments)


def test_nights_on_spark_and_then_locally(store, tmp_path):
    write_days(tmp_path / "in", days=3, rows=100)
    upload(tmp_path / "in", f"{store}/in")
    flags = ("--output", f"{store}/out")
    for finished in (
        submit("evaluate", "--input", f"{store}/in", "--period", "day", *flags),
        submit("report", *flags),
    ):
        assert finished.returncode == 0, finished.stdout + finished.stderr
        assert not any(secret in finished.stdout + finished.stderr for secret in (SECRET, ACCOUNT_KEY))
    first = run_of(bm.load(f"{store}/out"))
    assert (first["engine"], first["reader"]) == ("spark", "arrow")
    assert locate(f"{store}/out/report.html", None).exists()

    late = write(tmp_path / "in/day=2026-01-10/f.parquet", predictions(30, seed=50))
    locate(f"{store}/in/day=2026-01-10/f.parquet", None).put(late.read_bytes())
    settings = {"period": "day", "engine": "local"}
    second = bm.evaluate(f"{store}/in", output=f"{store}/out", keep_runs=1, **settings)
    assert (run_of(second)["files_read"], run_of(second)["files_reused"]) == (1, 3)
    assert_same_tables(bm.load(f"{store}/out"), bm.evaluate(tmp_path / "in", **settings))
    assert len(bm.monitor(f"{store}/out", engine="local").to_arrow("drift"))
    left = [info.path for info in locate(f"{store}/out", None).children(recursive=True) if info.is_file]
    assert not [path for path in left if path.endswith(".tmp") or f"metrics/run_id={first['run_id']}" in path]


def test_a_delta_table(store, tmp_path):
    for rows in (70, 100):
        write_deltalake(tmp_path / "t", predictions(rows), mode="overwrite", partition_by="country")
    upload(tmp_path / "t", f"{store}/a table")
    assert_same_tables(
        *(bm.evaluate(source, engine="local") for source in (f"{store}/a table", predictions(100)))
    )


def test_an_iceberg_table(s3, configure, tmp_path):
    configure(s3)
    access = {"s3.endpoint": f"http://{s3['fs.s3a.endpoint']}", "s3.region": "us-east-1"}
    access |= {"s3.access-key-id": KEY, "s3.secret-access-key": SECRET}
    catalog = SqlCatalog("lake", uri=f"sqlite:///{tmp_path}/db", warehouse="s3://lake/iceberg", **access)
    catalog.create_namespace("db")
    table = catalog.create_table("db.scores", predictions(1).schema)
    table.append(predictions(100))
    table.delete("country = 'FR'")
    result, rows = (
        bm.evaluate(table.location().replace("s3:", "s3a:"), engine="local"),
        table.scan().to_arrow(),
    )
    assert result.value("roc_auc") == pytest.approx(roc_auc_score(rows["label"], rows["score"]), abs=1e-12)


def test_wrong_keys_and_encryption_publish_nothing(s3, azure, configure):
    wrong_key = {"fs.azure.account.key.shop.blob.core.windows.net": base64.b64encode(b"wrong").decode()}
    for settings, output, why in (
        (s3 | {"fs.s3a.bucket.lake.secret.key": "wrong"}, "s3a://lake/refused", "cannot use"),
        (azure | wrong_key, "abfs://lake@shop.dfs.core.windows.net/refused", "cannot use"),
        (
            s3 | {"fs.s3a.encryption.algorithm": "SSE-KMS"},
            "s3a://lake/refused",
            "fs.s3a.encryption.algorithm",
        ),
    ):
        configure(settings)
        with pytest.raises(bm.OutputError, match=why):
            bm.evaluate(predictions(20), output=output, engine="local")
        configure(s3 | azure)
        assert not locate(output, None).exists()


def test_the_report_finds_the_default_filesystem_and_keys_in_sparks_configuration(s3, configure, tmp_path):
    configure(s3)
    bm.evaluate(predictions(50), output="s3a://lake/by-default", engine="local")
    configure({})
    # Spark has no jar for S3 here, so only its SQL settings may name that filesystem.
    code = f"""import sys
from pyspark.sql import SparkSession
from binmetrics_spark.cli import main
SparkSession.builder.config(map={{"spark.ui.enabled": False}}).getOrCreate().sql("SELECT 1").collect()
for key, value in {s3 | {"fs.defaultFS": "s3a://lake"}!r}.items():
    SparkSession.active().conf.set(key, value)
sys.exit(main(["report", "--output", "/by-default"]))"""
    finished = run(sys.executable, "-c", code)
    assert finished.returncode == 0, finished.stderr
    configure(s3)
    assert locate("s3a://lake/by-default/report.html", None).exists()


SECRETS_IN_CLOSURES = """
import pickle
from pyspark.sql import SparkSession
import binmetrics_spark as bm
from binmetrics_spark.filesystems.paths import locate

builder = SparkSession.builder.master("local[2]").config(map={{"spark.ui.enabled": False, **{more!r}}})
spark = builder.getOrCreate()
result = bm.evaluate("s3://lake/closures/in", output="s3://lake/closures/out")
print(b"dummy" in pickle.dumps(locate("s3://lake/a", spark)), result.class_balance.first()["rows"])
"""


@pytest.mark.parametrize(
    ("more", "are_sent"), [({}, False), ({"spark.executorEnv.HADOOP_CONF_DIR": "/nowhere"}, True)]
)
def test_secrets_travel_only_to_executors_that_lack_them(s3, configure, tmp_path, more, are_sent):
    configure(s3)
    upload(write(tmp_path / "in/f.parquet", predictions(40)).parent, "s3://lake/closures/in")
    finished = run(sys.executable, "-c", SECRETS_IN_CLOSURES.format(more=more))
    assert finished.stdout == f"{are_sent} 40\n", finished.stderr
    assert row_of(bm.load("s3://lake/closures/out"), "class_balance")["rows"] == 40


def test_keys_in_every_machines_variables_do_not_travel(s3, configure, tmp_path):
    configure(s3)
    upload(write(tmp_path / "in/f.parquet", predictions(40)).parent, "s3://lake/closures/in")
    configure({key: value for key, value in s3.items() if not key.endswith(".key")})
    keys = {"AWS_ACCESS_KEY_ID": KEY, "AWS_SECRET_ACCESS_KEY": SECRET}
    finished = run(sys.executable, "-c", SECRETS_IN_CLOSURES.format(more={}), **keys)
    assert finished.stdout == "False 40\n", finished.stderr
