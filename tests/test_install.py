"""The package as a user gets it: in a new environment, far from the checkout, with no extras."""

import os
import re
import shlex
import subprocess
import sys
import tomllib
import venv

import pytest

import binmetrics_spark as bm
from binmetrics_spark.extras import EXTRAS
from tests.formats.lakes import Delta, Iceberg, scored
from tests.support.files import ROOT, predictions, write
from tests.support.processes import free_port


def test_the_install_lines_ask_for_what_the_extras_do():
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    for_development = ("test", "firefox", "lint", "benchmark")
    assert {name: needs for name, needs in declared.items() if name not in for_development} == EXTRAS


@pytest.mark.exhaustive
@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_the_demo_runs_and_each_missing_extra_gives_a_line_that_installs_it(tmp_path, origin):
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}

    def run(program, *arguments, expected=0):
        command = [tmp_path / "env/bin" / program, *arguments]
        finished = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)
        assert finished.returncode == expected, finished.stderr
        return finished

    venv.create(tmp_path / "env", with_pip=True, symlinks=True)
    if origin == "wheel":
        subprocess.run(
            [sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", tmp_path, ROOT], check=True
        )
    run("pip", "install", "--no-compile", next(tmp_path.glob("*.whl"), f"git+{ROOT.as_uri()}"))
    assert str(tmp_path) in run("python", "-c", "import binmetrics_spark.ml as ml; print(ml.__file__)").stdout
    assert "report: binmetrics-demo/results/report.html" in run("binmetrics", "demo").stdout
    run(
        "python",
        "-c",
        "import binmetrics_spark as bm; bm.load('binmetrics-demo/results').plot('roc').to_html()",
    )

    plain = ["--input", write(tmp_path / "f.parquet", predictions(50))]
    uses = {
        "notify": [*plain, "--notify", f"json://127.0.0.1:{free_port()}"],
        "mlflow": [*plain, "--mlflow-experiment", "e"],
    }
    for extra, lake in {"delta": Delta(tmp_path / "d"), "iceberg": Iceberg(tmp_path / "i")}.items():
        lake.append(scored(1))
        uses[extra] = ["--input", lake.path]
    assert uses.keys() == EXTRAS.keys()
    jobs = {extra: ["evaluate", *flags, "--output", f"out-{extra}"] for extra, flags in uses.items()}
    refusals = {extra: run("binmetrics", *job, expected=2).stderr for extra, job in jobs.items()}
    for extra, job in jobs.items():
        (line,) = re.findall(
            rf"binmetrics-spark\[{extra}\]: `(pip install .*?)`", refusals[extra].splitlines()[-1]
        )
        run(*shlex.split(line), "--no-compile")
        assert "warning" not in run("binmetrics", *job).stderr
        assert bm.load(tmp_path / f"out-{extra}").value("roc_auc") is not None
