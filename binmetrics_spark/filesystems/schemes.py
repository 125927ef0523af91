"""PyArrow's filesystem for each scheme."""

import os
from functools import lru_cache
from typing import Any
from urllib.parse import urlsplit

import pyarrow.fs as pafs

from binmetrics_spark.errors import UnreachableError, first_line
from binmetrics_spark.filesystems.cloud_access import S3_SCHEMES, Access, options_of

# Where Databricks mounts `dbfs:/`, and the one part of it that keeps its own name.
DBFS_MOUNT, VOLUMES = "/dbfs", "/Volumes"


@lru_cache(maxsize=32)
def connect(scheme: str, authority: str, access: Access) -> tuple[pafs.FileSystem, str]:
    """The filesystem, and what its paths begin with."""
    if scheme in ("file", "dbfs"):
        return pafs.LocalFileSystem(), ""
    options: dict[str, Any] = options_of(scheme, authority, access)
    try:
        if scheme in S3_SCHEMES:
            switches = {name: True for name in ("anonymous", "force_virtual_addressing") if name in options}
            metadata = {"ACL": options.pop("acl")} if "acl" in options else None
            return pafs.S3FileSystem(**options | switches, default_metadata=metadata), authority
        if options:
            return pafs.AzureFileSystem(**options), authority.partition("@")[0]
        if scheme == "hdfs":
            return pafs.HadoopFileSystem(*namenode_of(authority)), ""
        filesystem, prefix = pafs.FileSystem.from_uri(f"{scheme}://{authority}/")
    # An older PyArrow lacks some of the options.
    except (OSError, ValueError, NotImplementedError, ImportError, TypeError) as error:
        raise UnreachableError(f"PyArrow cannot open {scheme}:// paths ({first_line(error)})") from None
    return filesystem, prefix.rstrip("/")


def namenode_of(authority: str) -> tuple[str, int]:
    """Port 0 leaves it to Hadoop, which a nameservice needs."""
    address = urlsplit(f"//{authority}")
    return authority.removesuffix(f":{address.port}") or "default", address.port or 0


def mounted(dbfs_path: str) -> str:
    mount = VOLUMES if f"{dbfs_path}/".startswith(f"{VOLUMES}/") else DBFS_MOUNT
    if not os.path.isdir(mount):
        raise UnreachableError(f"PyArrow cannot open dbfs:{dbfs_path}, because {mount} is not mounted")
    return dbfs_path if mount == VOLUMES else mount + dbfs_path
