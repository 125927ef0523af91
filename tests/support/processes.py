"""Real processes for tests: the command, Spark's scripts and servers on 127.0.0.1."""

import os
import signal
import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from xml.sax.saxutils import escape

SPARK_BIN = Path(find_spec("pyspark").origin).parent / "bin"
# The first option alone would cut the code cache to 48 MB, which a long session fills.
QUICK_JVM = "-XX:TieredStopAtLevel=1 -XX:ReservedCodeCacheSize=240m -XX:+UseSerialGC"


def environment(**more):
    """Without the shared session's JVM, and with a new one that starts quickly."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("PYSPARK_GATEWAY")}
    quick = {"JAVA_TOOL_OPTIONS": QUICK_JVM}
    return inherited | quick | {"SPARK_HOME": str(SPARK_BIN.parent)} | more


def run(*command, cwd=None, **variables):
    arguments = list(map(str, command))
    options = {"capture_output": True, "text": True, "timeout": 400, "start_new_session": True}
    return subprocess.run(arguments, env=environment(**variables), cwd=cwd, **options)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@contextmanager
def serving(*command, log, **variables):
    with log.open("w") as file:
        options = {"stdout": file, "stderr": file, "cwd": log.parent, "start_new_session": True}
        process = subprocess.Popen(list(map(str, command)), env=environment(**variables), **options)
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def wait_until(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.05)


def write_core_site(folder, settings):
    folder.mkdir(exist_ok=True)
    entries = (
        f"<property><name>{k}</name><value>{escape(v)}</value></property>" for k, v in settings.items()
    )
    (folder / "core-site.xml").write_text(f"<configuration>{''.join(entries)}</configuration>")
    return folder
