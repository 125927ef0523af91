"""What a path means, and which of Hadoop's settings reach PyArrow. No test here opens a connection."""

import pickle
from contextlib import ExitStack

import pytest

import binmetrics_spark as bm
from binmetrics_spark.engine.configuration import with_defaults
from binmetrics_spark.filesystems import schemes
from binmetrics_spark.filesystems.cloud_access import options_of
from binmetrics_spark.filesystems.paths import locate
from tests.support.files import assert_same_tables, predictions, write
from tests.support.processes import write_core_site

KEYS = {"fs.s3a.access.key": "dummy-id", "fs.s3a.secret.key": "dummy-secret"}
AS_OPTIONS = {"access_key": "dummy-id", "secret_key": "dummy-secret"}
PROVIDER, ROLE = (
    "fs.s3a.aws.credentials.provider",
    "org.apache.hadoop.fs.s3a.auth.AssumedRoleCredentialProvider",
)
AZURE = "abfss://lake@shop.dfs.core.windows.net/a"


@pytest.fixture
def located(tmp_path, monkeypatch):
    for name in ("AWS_REGION", "AWS_DEFAULT_REGION", "AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3"):
        monkeypatch.delenv(name, raising=False)

    def find(settings, text="s3a://lake/a"):
        monkeypatch.setenv("HADOOP_CONF_DIR", str(write_core_site(tmp_path, settings)))
        return locate(text, None)

    return find


def options(path):
    return options_of(path.scheme, path.authority, path.access)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        (KEYS | {"fs.s3a.bucket.other.access.key": "x"}, AS_OPTIONS),
        (KEYS | {"fs.s3a.bucket.lake.access.key": "own"}, AS_OPTIONS | {"access_key": "own"}),
        (
            {"fs.s3a.endpoint": "${host}:9000", "host": "store", "fs.s3a.connection.ssl.enabled": "false"},
            {"endpoint_override": "store:9000", "scheme": "http"},
        ),
        ({"fs.s3a.endpoint": "s3.amazonaws.com"}, {}),
        ({"fs.s3a.endpoint.region": "${env.NOT_SET:-eu-west-1}"}, {"region": "eu-west-1"}),
        (KEYS | {"fs.s3a.session.token": "t", PROVIDER: "s3a.SimpleAWSCredentialsProvider"}, AS_OPTIONS),
        (KEYS | {PROVIDER: "s3a.auth.IAMInstanceCredentialsProvider"}, {}),
        ({"fs.s3a.path.style.access": "false"}, {"force_virtual_addressing": "true"}),
        ({PROVIDER: ROLE, "fs.s3a.assumed.role.arn": "arn:x"}, {"role_arn": "arn:x"}),
        (
            KEYS | {PROVIDER: "org.apache.hadoop.fs.s3a.AnonymousAWSCredentialsProvider"},
            {"anonymous": "true"},
        ),
        ({PROVIDER: "com.amazonaws.auth.DefaultAWSCredentialsProviderChain"}, {}),
        ({"fs.s3a.acl.default": "BucketOwnerFullControl"}, {"acl": "bucket-owner-full-control"}),
        ({"fs.s3a.proxy.host": "gate", "fs.s3a.proxy.port": "3128"}, {"proxy_options": "http://gate:3128"}),
    ],
)
def test_s3_settings_are_honoured(located, settings, expected):
    assert options(located(settings)) == expected


@pytest.mark.parametrize(
    ("settings", "path"),
    [
        ({"fs.s3a.requester.pays.enabled": "true"}, "s3a://lake/a"),
        ({"fs.s3a.bucket.lake.encryption.algorithm": "SSE-C"}, "s3a://lake/a"),
        ({"fs.s3.cse.enabled": "true"}, "s3://lake/a"),
        ({PROVIDER: "com.example.VaultCredentials"}, "s3a://lake/a"),
        (
            {"fs.s3a.assumed.role.policy": "{}", PROVIDER: ROLE, "fs.s3a.assumed.role.arn": "arn:x"},
            "s3a://lake/a",
        ),
        ({"fs.s3a.assumed.role.arn": "arn:x", PROVIDER: ROLE} | KEYS, "s3a://lake/a"),
        ({"fs.azure.account.auth.type.shop.dfs.core.windows.net": "Custom"}, AZURE),
        ({"fs.azure.encryption.encoded.client-provided-key": "dummy"}, AZURE),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(located, settings, path):
    with pytest.raises(bm.InputError, match=f"cannot honour `{next(iter(settings))}`"):
        options(located(settings, path))


@pytest.mark.parametrize(
    ("settings", "is_refused"),
    [
        ({"fs.s3a.encryption.algorithm": "SSE-KMS"}, True),
        ({"fs.s3a.server-side-encryption-algorithm": "SSE-KMS"}, True),
        (
            {
                "fs.s3a.bucket.lake.server-side-encryption-algorithm": "SSE-KMS",
                "fs.s3a.encryption.algorithm": "AES256",
            },
            True,
        ),
        ({"fs.s3a.encryption.algorithm": "AES256", "fs.s3a.endpoint": "store"}, True),
        ({"fs.s3.enableServerSideEncryption": "true", "fs.s3.serverSideEncryption.kms.keyId": "k"}, True),
        ({"fs.s3a.encryption.algorithm": "AES256"}, False),
        (
            {
                "fs.s3a.server-side-encryption-algorithm": "SSE-KMS",
                "fs.s3a.bucket.lake.encryption.algorithm": "",
            },
            False,
        ),
    ],
)
def test_nothing_is_written_with_less_encryption_than_was_asked_for(located, settings, is_refused):
    access = located(settings).access
    assert (f"`{next(iter(settings))}`" in access.no_writing, access.no_reading) == (is_refused, "")


@pytest.mark.parametrize(
    ("settings", "path", "expected"),
    [
        ({"account.key.shop.dfs.core.windows.net": "k"}, AZURE, {"account_key": "k"}),
        ({"account.key.other.dfs.core.windows.net": "k"}, AZURE, {}),
        (
            {"sas.lake.shop.blob.core.windows.net": "sv=1"},
            "wasbs://lake@shop.blob.core.windows.net/a",
            {"sas_token": "?sv=1"},
        ),
        (
            {
                "account.auth.type": "OAuth",
                "account.oauth.provider.type": "azurebfs.oauth2.ClientCredsTokenProvider",
                "account.oauth2.client.id": "app",
                "account.oauth2.client.secret": "s",
                "account.oauth2.client.endpoint": "https://login.example/tenant/oauth2/token",
            },
            AZURE,
            {"client_id": "app", "client_secret": "s", "tenant_id": "tenant"},
        ),
    ],
)
def test_azure_settings_are_honoured(located, settings, path, expected):
    found = options(located({f"fs.azure.{key}": value for key, value in settings.items()}, path))
    assert (found.pop("account_name"), found["blob_storage_scheme"]) == ("shop", "https")
    assert {name: value for name, value in found.items() if "_storage_" not in name} == expected


def test_a_sessions_hadoop_configuration_and_key_store(spark, tmp_path, monkeypatch):
    hadoop, stores = spark._jsc.hadoopConfiguration(), spark._jvm.org.apache.hadoop.security.alias
    with ExitStack() as undo:
        for key, value in {
            "fs.s3a.bucket.lake.access.key": "dummy-id",
            "hadoop.security.credential.provider.path": f"localjceks://file{tmp_path}/keys.jceks",
        }.items():
            hadoop.set(key, value)
            undo.callback(hadoop.unset, key)
        store = stores.CredentialProviderFactory.getProviders(hadoop)[0]
        secret = spark.sparkContext._gateway.new_array(spark._jvm.char, len(text := "dummy-secret"))
        secret[:] = text
        store.createCredentialEntry("fs.s3a.secret.key", secret)
        store.flush()
        path = locate("s3a://lake/a", spark)
        assert options(path).items() >= AS_OPTIONS.items()
        assert "force_virtual_addressing" not in options(path)  # Hadoop's default is no request
        assert "dummy" not in repr(path)
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "dummy-secret")  # which the executors lack
        assert b"dummy-secret" in pickle.dumps(locate("s3a://lake/a", spark))


def test_a_setting_that_the_platform_forbids_is_done_without(spark):
    with with_defaults(spark, {"spark.executor.cores": "3", "binmetrics.test": "on"}):
        assert (spark.conf.get("spark.executor.cores", None), spark.conf.get("binmetrics.test")) == (
            None,
            "on",
        )
    assert spark.conf.get("binmetrics.test", None) is None


def test_hdfs_without_a_host_is_the_default_namenode(spark):
    with with_defaults(spark, {"fs.defaultFS": "hdfs://nameservice1"}):
        assert locate("hdfs:///a", spark).uri == locate("/a", spark).uri == "hdfs://nameservice1/a"
    hosts = [schemes.namenode_of(authority) for authority in ("", "nameservice1", "nn:9000")]
    assert hosts == [("default", 0), ("nameservice1", 0), ("nn", 9000)]


@pytest.mark.parametrize(
    "text",
    [
        "/in/url=a&key=1",
        "/in/a?token=1",
        "s3://lake/url=a&key=1",
        "gs://lake/d=?/a&key=1",
        "hdfs://nn:8020/by=a@b",
    ],
)
def test_an_innocent_path_is_not_taken_for_credentials(text):
    assert str(locate(text, None)) == text


@pytest.fixture
def databricks(tmp_path, monkeypatch):
    """Folders in place of its two mounts."""
    monkeypatch.setenv("DATABRICKS_RUNTIME_VERSION", "16.4")
    for name, mount in (("DBFS_MOUNT", tmp_path / "dbfs"), ("VOLUMES", tmp_path / "Volumes")):
        monkeypatch.setattr(schemes, name, str(mount))
        mount.mkdir()
    return tmp_path


def test_databricks_paths_as_people_type_them(databricks):
    source = write(databricks / "dbfs/in/f.parquet", predictions(50))
    volume = f"{databricks}/Volumes/main/out"
    assert locate(volume, None) == locate(f"dbfs:{volume}", None)
    assert locate(f"{databricks}/dbfs/in", None).uri == "dbfs:///in"
    bm.evaluate("dbfs:/in", output=volume).report("dbfs:/report.html")
    assert_same_tables(bm.load(f"file://{volume}"), bm.evaluate(source))
    assert (databricks / "dbfs/report.html").exists()


def test_a_late_attempt_leaves_its_file_in_place_where_a_rename_is_not_atomic(databricks):
    path, file = locate("dbfs:/a", None), databricks / "dbfs/a"
    inodes = []
    for content in (b"rows", b"rows", b"", b"other rows"):
        path.put(content)
        assert file.read_bytes() == content
        inodes.append(file.stat().st_ino)
    assert inodes[0] == inodes[1] == inodes[2] != inodes[3]
