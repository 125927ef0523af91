"""The URLs of `notify` hold tokens, so no message may show one and no other setting may keep one."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any

from binmetrics_spark.errors import SettingsError
from binmetrics_spark.extras import imported
from binmetrics_spark.filesystems.cloud_access import AZURE_SCHEMES, S3_SCHEMES

_URL = re.compile(r"[a-z][\w+.-]*://\S+", re.IGNORECASE)
_STORAGE = {"file", "dbfs", "hdfs", "gs", *S3_SCHEMES, *AZURE_SCHEMES}
# Paths, and the names of classes and models, can be URLs of their own.
_MAY_BE_URLS = {
    *("input", "labels", "output", "html", "config"),
    *("positive", "negative", "baseline", "threshold"),
}


def refuse_misplaced(name: str, text: str) -> None:
    """For a value of any other setting. A URL inside a condition follows a quote or an equals sign."""
    for url in filter(None, map(_URL.fullmatch, re.split(r"\s+|,(?=\w+://)", text))):
        if url[0].partition(":")[0].lower() in _STORAGE:
            continue
        if name not in _MAY_BE_URLS or (find_spec("apprise") and service_of(url[0]) is not None):
            raise SettingsError(
                f"`{name}` holds a URL, which is not shown because it may be a secret. "
                "If it is for messages, give it as --notify or in BINMETRICS_NOTIFY"
            )


def without_urls(text: str) -> str:
    return _URL.sub("(a URL)", text)


def service_of(url: str) -> Any:
    """Apprise's plugin for it, or None."""
    with unlogged():
        return imported("apprise", extra="notify").Apprise.instantiate(url)


@contextmanager
def unlogged() -> Iterator[None]:
    """Apprise and the HTTP libraries under it write URLs to their logs."""
    before = logging.root.manager.disable
    logging.disable()
    try:
        yield
    finally:
        logging.disable(before)
