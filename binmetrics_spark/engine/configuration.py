"""Spark's and Hadoop's settings, as far as a session shows them. Serverless platforms hide most."""

import os
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any
from xml.etree import ElementInclude, ElementTree

from binmetrics_spark.engine.session import SparkSession, is_connect
from binmetrics_spark.engine.sql import is_redacted
from binmetrics_spark.errors import SettingsError, first_line

_OF_STORAGE = r"^fs\.(s3a?|azure)\..*"
_VARIABLE = re.compile(r"\$\{([^}]+?)(?::-([^}]*))?\}")
_KEY_STORES = ("fs.s3a.security.credential.provider.path", "hadoop.security.credential.provider.path")


def spark_setting(spark: SparkSession, key: str) -> str | None:
    with unless_forbidden():
        return spark.conf.get(key, None)
    return None


@contextmanager
def with_defaults(spark: SparkSession, defaults: Mapping[str, str]) -> Iterator[None]:
    """Sets those keys that the user has not set, and that the platform lets us set."""
    with ExitStack() as undo:
        for key, value in defaults.items():
            with unless_forbidden():
                if spark.conf.get(key, None) is None:
                    spark.conf.set(key, value)
                    undo.callback(spark.conf.unset, key)
        yield


def hadoop_setting(spark: SparkSession, key: str) -> str | None:
    """It is None for a secret, which SQL does not show."""
    with unless_forbidden():
        value: str = spark.sql(f"SET `{key.replace('`', '')}`").collect()[0][1]
        return None if value == "<undefined>" or is_redacted(value) else value
    return None


def storage_settings(spark: SparkSession | None, unlisted: Collection[str]) -> dict[str, str]:
    """Hadoop's settings for S3 and Azure, without its defaults.

    `unlisted` are also asked for by name: in key stores, and in the files of a Connect server.
    """
    if not spark:
        return site_settings()
    if not is_connect(spark):
        return _of_session(spark) | _of_jvm(spark, unlisted)
    of_server = {key: value for key in unlisted if (value := hadoop_setting(spark, key))}
    return site_settings() | of_server | _of_session(spark)


def site_settings() -> dict[str, str]:
    """This machine's `core-site.xml`, looked for in the order of Spark's class path."""
    home = os.environ.get("SPARK_HOME")
    own = os.environ.get("SPARK_CONF_DIR") or (home and f"{home}/conf")
    folders = filter(None, (own, *map(os.environ.get, ("HADOOP_CONF_DIR", "YARN_CONF_DIR"))))
    if not (path := next(filter(Path.exists, (Path(folder, "core-site.xml") for folder in folders)), None)):
        return {}
    try:
        root = ElementTree.parse(path).getroot()
        ElementInclude.include(root, base_url=str(path))
    except (OSError, SyntaxError) as error:
        raise SettingsError(f"cannot read {path}: {first_line(error)}") from None
    found = {
        each.findtext("name", "").strip(): each.findtext("value", "").strip()
        for each in root.iter("property")
    }
    variables = found | {f"env.{name}": value for name, value in os.environ.items()}
    return {
        key: _VARIABLE.sub(lambda match: variables.get(match[1]) or match[2] or match[0], value)
        for key, value in found.items()
        if re.match(_OF_STORAGE, key)
    }


def _of_session(spark: SparkSession) -> dict[str, str]:
    keys: list[str] = []
    with unless_forbidden():
        keys = [row[0] for row in spark.sql("SET").collect()]
    # A key without the prefix comes last, and wins.
    names = {key: key.removeprefix("spark.hadoop.") for key in sorted(keys, reverse=True)}
    values = {name: spark_setting(spark, key) for key, name in names.items() if re.match(_OF_STORAGE, name)}
    return {name: value for name, value in values.items() if value is not None}  # Connect hides secrets


def _of_jvm(spark: Any, unlisted: Collection[str]) -> dict[str, str]:
    hadoop = spark._jsparkSession.sessionState().newHadoopConf()
    found = {
        key: hadoop.getTrimmed(key)
        for key in hadoop.getValByRegex(_OF_STORAGE)
        if list(hadoop.getPropertySources(key) or ()) != ["core-default.xml"]
    }
    if stores := ",".join(filter(None, map(hadoop.get, _KEY_STORES))):
        hadoop.set(_KEY_STORES[-1], stores)
        secrets = {key: hadoop.getPassword(key) for key in unlisted}
        found |= {key: "".join(secret) for key, secret in secrets.items() if secret}
        found.pop(_KEY_STORES[0], None)
    return found


def unless_forbidden() -> suppress:
    from pyspark.errors import PySparkException

    return suppress(PySparkException)
