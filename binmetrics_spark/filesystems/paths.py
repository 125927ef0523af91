"""Paths on the filesystems that PyArrow can open, in a form that travels to the executors."""

import errno
import os
import re
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import PurePosixPath
from typing import Self

import pyarrow as pa
import pyarrow.fs as pafs

from binmetrics_spark.engine.configuration import hadoop_setting
from binmetrics_spark.engine.session import SparkSession
from binmetrics_spark.errors import OutputError, SettingsError, UnreachableError, first_line
from binmetrics_spark.filesystems import schemes
from binmetrics_spark.filesystems.cloud_access import AZURE_SCHEMES, S3_SCHEMES, Access, access_to

_URI = re.compile(r"(?P<scheme>[A-Za-z][\w+.-]+):(?://(?P<authority>[^/]*)|(?=/))(?P<path>.*)", re.DOTALL)
# A password before the host, or a secret in the query.
_SECRET = re.compile(
    r"(?!file:)[a-z][\w+.-]+://([^/@]*:(?!\d+/)[^@]*@"
    r"|[^?]*\?([^/]*&)?[\w-]*(key|secret|token|sig|password)[\w-]*=)",
    re.IGNORECASE,
)
# What mounted filesystems answer that cannot sync a file or a folder. A failing disk answers otherwise.
_CANNOT_SYNC = (errno.EINVAL, errno.ENOTSUP, errno.ENOSYS, errno.EBADF, errno.EACCES, errno.EPERM)


@dataclass(frozen=True)
class StoragePath:
    """A file or folder. `path` is absolute and literal: never URL-encoded, never a glob."""

    scheme: str
    authority: str
    path: str
    access: Access = field(default=Access(), repr=False, compare=False)

    def __truediv__(self, name: str) -> Self:
        return self.at(f"{self.path.rstrip('/')}/{name}") if name else self

    def __str__(self) -> str:
        return self.path if self.is_local else self.uri

    def at(self, path: str) -> Self:
        return type(self)(self.scheme, self.authority, path, self.access)

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def parent(self) -> Self:
        return self.at(self.path.rpartition("/")[0] or "/")

    @property
    def is_local(self) -> bool:
        return self.scheme == "file"

    @property
    def real_path(self) -> str:
        return os.path.realpath(self.path) if self.is_local else self.path

    @property
    def uri(self) -> str:
        return f"{self.scheme}://{self.authority}{self.path}"

    @property
    def spark_path(self) -> str:
        """Spark takes every path for a glob."""
        return re.sub(r"[\\*?\[\]{}]", r"\\\g<0>", self.uri)

    @property
    def filesystem(self) -> pafs.FileSystem:
        return schemes.connect(self.scheme, self.authority, self.access)[0]

    @property
    def arrow_path(self) -> str:
        if self.scheme == "dbfs":
            return schemes.mounted(self.path)
        return schemes.connect(self.scheme, self.authority, self.access)[1] + self.path

    def contains(self, other: "StoragePath") -> bool:
        inside = f"{other.real_path}/".startswith(self.real_path.rstrip("/") + "/")
        return inside and self.authority == other.authority

    def info(self) -> pafs.FileInfo:
        return self.filesystem.get_file_info(self.arrow_path.rstrip("/") or "/")

    def exists(self) -> bool:
        return bool(self.info().type != pafs.FileType.NotFound)

    def children(self, recursive: bool = False) -> list[pafs.FileInfo]:
        selector = pafs.FileSelector(self.arrow_path, allow_not_found=True, recursive=recursive)
        return list(self.filesystem.get_file_info(selector))

    def get(self) -> pa.Buffer:
        with self.filesystem.open_input_file(self.arrow_path) as file:
            return file.read_buffer()

    def put(self, content: pa.Buffer | bytes) -> None:
        """The file appears whole or not at all, and is on disk when this returns."""
        if self.access.no_writing:
            raise OutputError(f"cannot write to {self}: {self.access.no_writing}")
        with as_output_error(self):
            if self.scheme in (*S3_SCHEMES, "gs"):  # an upload is atomic
                return self._write(content)
            # An upload to Azure begins as an empty file, and a flat account cannot rename.
            if self.scheme in AZURE_SCHEMES:
                with self._draft(content) as draft:
                    self.filesystem.copy_file(draft.arrow_path, self.arrow_path)
                return draft.remove()
            self.parent._create_folder()
            # HDFS replaces by deleting first, so neither a heartbeat nor a late attempt of a task renames.
            if not self.is_local and not len(content):
                return self._write(content)
            if not self.is_local and self.exists() and self.get().equals(pa.py_buffer(content)):
                return None
            with self._draft(content) as draft:
                self.filesystem.move(draft.arrow_path, self.arrow_path)
            return self.parent._sync()

    def copy_from(self, original: "StoragePath") -> None:
        """An object store copies by itself, with no download. But its copy would lack the ACL."""
        if self.scheme in (*S3_SCHEMES, *AZURE_SCHEMES, "gs") and "acl" not in dict(self.access.options):
            self.filesystem.copy_file(original.arrow_path, self.arrow_path)
        else:
            self.put(original.get())

    def link_from(self, folder: "StoragePath", names: Sequence[str]) -> list[str]:
        """Makes hard links in this folder to files of another. Returns the names for which it could not."""
        if not self.is_local:
            return [*names]
        left = []
        with as_output_error(self):
            self._create_folder()
            for name in names:
                try:
                    os.link(f"{folder.path}/{name}", f"{self.path}/{name}")
                except OSError:  # many mounts have no links, and a file can have only so many
                    left.append(name)
            self._sync()
        return left

    def remove(self) -> None:
        with suppress(FileNotFoundError):
            self.filesystem.delete_file(self.arrow_path)

    def remove_if_empty(self) -> None:
        with suppress(OSError):
            if self.is_local:
                os.rmdir(self.path)
            elif not self.children():
                self.filesystem.delete_dir(self.arrow_path)

    @contextmanager
    def _draft(self, content: pa.Buffer | bytes) -> Iterator[Self]:
        """A hidden file beside this one. A failure does not leave it behind."""
        draft = self.parent / f".{self.name}.{uuid.uuid4().hex}.tmp"
        try:
            draft._write(content)
            draft._sync()
            yield draft
        except BaseException:
            with suppress(OSError):
                draft.remove()
            raise

    def _create_folder(self) -> None:
        above = map(str, PurePosixPath(self.path, "_").parents) if self.is_local else ()
        new = list(takewhile(lambda path: not os.path.exists(path), above))
        self.filesystem.create_dir(self.arrow_path)
        for path in new:
            self.at(path).parent._sync()

    def _sync(self) -> None:
        """PyArrow's other filesystems have no such call."""
        if not self.is_local:
            return
        try:
            descriptor = os.open(self.path, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)
        except OSError as error:
            if error.errno not in _CANNOT_SYNC:
                raise

    def _write(self, content: pa.Buffer | bytes) -> None:
        with self.filesystem.open_output_stream(self.arrow_path, compression=None) as file:
            file.write(content)


def locate(text: str, spark: SparkSession | None) -> StoragePath:
    """A path without a scheme is on Spark's default filesystem, as it is for `spark.read`."""
    scheme, authority, path = _resolved(text, spark)
    return StoragePath(scheme, authority, path, access_to(scheme, authority, spark))


def path_of_uri(uri: str) -> str:
    """For each file of a listing, so it looks up no settings."""
    return _resolved(uri, None)[2]


def _resolved(text: str, spark: SparkSession | None) -> tuple[str, str, str]:
    """The scheme, the authority and the path."""
    refuse_secrets(text)
    match = _URI.fullmatch(text) or _URI.fullmatch(_with_scheme(text, spark))
    assert match
    scheme, authority = match["scheme"].lower(), match["authority"] or ""
    if scheme == "hdfs" and not authority and (default := _default_filesystem(spark))[0] == "hdfs":
        authority = default[1]
    return scheme, authority, os.path.normpath("/" + match["path"].lstrip("/"))


def split_uri(text: str) -> tuple[str, str]:
    """The filesystem, which is empty without a scheme, and the path."""
    match = _URI.fullmatch(text)
    return (f"{match['scheme']}://{match['authority'] or ''}", match["path"]) if match else ("", text)


def has_scheme(text: str) -> bool:
    return bool(split_uri(text)[0])


def _with_scheme(text: str, spark: SparkSession | None) -> str:
    scheme, authority = _default_filesystem(spark)
    if "DATABRICKS_RUNTIME_VERSION" in os.environ:
        if text.startswith((f"{schemes.VOLUMES}/", f"{schemes.DBFS_MOUNT}/")):
            return f"dbfs://{text.removeprefix(schemes.DBFS_MOUNT)}"
        scheme = "file" if text.startswith("/Workspace/") else scheme
    if scheme == "file":
        return f"file://{os.path.abspath(os.path.expanduser(text))}"
    if not text.startswith("/"):
        raise SettingsError(f"give {text} as an absolute path, or as a URI such as file:///...")
    return f"{scheme}://{authority}{text}"


def _default_filesystem(spark: SparkSession | None) -> tuple[str, str]:
    default = _URI.fullmatch(hadoop_setting(spark, "fs.defaultFS") or "") if spark else None
    return (default["scheme"], default["authority"] or "") if default else ("file", "")


def refuse_secrets(text: str) -> None:
    if _SECRET.match(text):
        raise SettingsError(
            "a path holds credentials, which would end up in logs and in the `runs` table. "
            "Give them in the environment or in Spark's configuration"
        )


@contextmanager
def as_output_error(location: StoragePath) -> Iterator[None]:
    try:
        yield
    except (OSError, UnreachableError) as error:
        raise OutputError(f"cannot use {location}: {first_line(error)}") from None
