"""Paths on the filesystems that PyArrow can open, in a form that travels to the executors."""

import errno
import os
import re
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import takewhile
from pathlib import PurePosixPath
from typing import Self

import pyarrow as pa
import pyarrow.fs as pafs

from binmetrics_spark.engine.session import SparkSession
from binmetrics_spark.errors import OutputError, SettingsError, UnreachableError, first_line

_URI = re.compile(r"(?P<scheme>[A-Za-z][\w+.-]+):(?://(?P<authority>[^/]*)|(?=/))(?P<path>.*)", re.DOTALL)
_SECRET = re.compile(r"://[^/@]*:[^@]*@|[?&][\w-]*(key|secret|token|signature|sig|password)[\w-]*=", re.I)
# What mounted filesystems answer that cannot sync a file or a folder. A failing disk answers otherwise.
_CANNOT_SYNC = (errno.EINVAL, errno.ENOTSUP, errno.ENOSYS, errno.EBADF, errno.EACCES, errno.EPERM)
_S3_SCHEMES = ("s3", "s3a", "s3n")
# PyArrow's option -> Hadoop's key, then the variables that PyArrow does not read by itself.
_S3_OPTIONS = {
    "endpoint_override": ("endpoint", "AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"),
    "region": ("endpoint.region", "AWS_REGION", "AWS_DEFAULT_REGION"),
    "access_key": ("access.key",),
    "secret_key": ("secret.key",),
    "session_token": ("session.token",),
}


@dataclass(frozen=True)
class StoragePath:
    """A file or folder. `path` is absolute and literal: never URL-encoded, never a glob."""

    scheme: str
    authority: str
    path: str
    options: tuple[tuple[str, str], ...] = field(default=(), repr=False, compare=False)

    def __truediv__(self, name: str) -> Self:
        return self.at(f"{self.path.rstrip('/')}/{name}") if name else self

    def __str__(self) -> str:
        return self.path if self.is_local else self.uri

    def at(self, path: str) -> Self:
        return type(self)(self.scheme, self.authority, path, self.options)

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
        return _connect(self.scheme, self.authority, self.options)[0]

    @property
    def arrow_path(self) -> str:
        return _connect(self.scheme, self.authority, self.options)[1] + self.path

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
        with as_output_error(self):
            if self._is_object:
                return self._write(content)
            draft = self.parent / f".{self.name}.{uuid.uuid4().hex}.tmp"
            self.parent._create_folder()
            draft._write(content)
            draft._sync()
            self.filesystem.move(draft.arrow_path, self.arrow_path)
            return self.parent._sync()

    def copy_from(self, original: "StoragePath") -> None:
        """An object store copies by itself, with no download."""
        if self._is_object:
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

    @property
    def _is_object(self) -> bool:
        """Then an upload is atomic, and a rename would copy."""
        return self.scheme in (*_S3_SCHEMES, "gs")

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
    refuse_secrets(text)
    if not (match := _URI.fullmatch(text)):
        default = _URI.fullmatch(spark.sql("SET fs.defaultFS").collect()[0][1]) if spark else None
        if not default or default["scheme"] == "file":
            return StoragePath("file", "", os.path.abspath(os.path.expanduser(text)))
        if not text.startswith("/"):
            raise SettingsError(f"give {text} as an absolute path, or as a URI such as file:///...")
        return locate(f"{default['scheme']}://{default['authority'] or ''}{text}", spark)
    scheme, path = match["scheme"].lower(), os.path.normpath("/" + match["path"].lstrip("/"))
    options = _s3_options(spark) if scheme in _S3_SCHEMES else ()
    return StoragePath(scheme, match["authority"] or "", path, options)


def refuse_secrets(text: str) -> None:
    if _SECRET.search(text):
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


def _s3_options(spark: SparkSession | None) -> tuple[tuple[str, str], ...]:
    options = {}
    for option, (key, *variables) in _S3_OPTIONS.items():
        keys = (f"fs.s3a.{key}", f"spark.hadoop.fs.s3a.{key}")
        given = [*(spark.conf.get(key, None) for key in keys if spark), *map(os.environ.get, variables)]
        if value := next(filter(None, given), None):
            options[option] = value
    return tuple(options.items())


@lru_cache(maxsize=32)
def _connect(
    scheme: str, authority: str, options: tuple[tuple[str, str], ...]
) -> tuple[pafs.FileSystem, str]:
    """The filesystem, and what its paths begin with."""
    if scheme == "file":
        return pafs.LocalFileSystem(), ""
    try:
        if scheme in _S3_SCHEMES:
            return pafs.S3FileSystem(**dict(options)), authority
        filesystem, prefix = pafs.FileSystem.from_uri(f"{scheme}://{authority}/")
    except (OSError, ValueError, NotImplementedError, ImportError) as error:
        raise UnreachableError(f"PyArrow cannot open {scheme}:// paths ({first_line(error)})") from None
    return filesystem, prefix.rstrip("/")
