"""The package as a user gets it: in a new environment, far from the checkout, with no extras."""

import os
import re
import shlex
import subprocess
import sys
import tomllib
import venv

import pytest
from sklearn.metrics import roc_auc_score

import binmetrics_spark as bm
from binmetrics_spark.extras import EXTRAS
from tests.formats.lakes import Delta, Iceberg, scored
from tests.support.files import ROOT, predictions, write
from tests.support.processes import free_port

MANAGED = ROOT / "conf/managed"
RUNTIMES = {
    "Databricks 15.4": "numpy==1.23.5 pandas==1.5.3 pyarrow==14.0.1 scipy==1.11.1",
    "Databricks 16.4": "numpy==1.26.4 pandas==1.5.3 pyarrow==15.0.2 scipy==1.13.1",
}


def test_the_install_lines_ask_for_what_the_extras_do():
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    for_development = ("test", "firefox", "lint", "benchmark")
    assert {name: needs for name, needs in declared.items() if name not in for_development} == EXTRAS


def test_the_install_for_managed_runtimes_lacks_only_pyspark():
    plain, managed = (
        tomllib.loads((folder / "pyproject.toml").read_text())["project"] for folder in (ROOT, MANAGED)
    )
    ours, theirs = ({re.split("[<>]", need)[0] for need in its["dependencies"]} for its in (plain, managed))
    assert (ours - theirs, theirs - ours) == ({"pyspark"}, set())
    assert all(plain[key] == managed[key] for key in managed.keys() - {"dependencies"})


@pytest.fixture
def run(tmp_path):
    """A program of a new environment."""
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    variables["PYSPARK_PYTHON"] = str(tmp_path / "env/bin/python")

    def run(program, *arguments, expected=0):
        command = [tmp_path / "env/bin" / program, *arguments]
        finished = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)
        assert finished.returncode == expected, finished.stderr
        return finished

    venv.create(tmp_path / "env", with_pip=True, symlinks=True)
    return run


@pytest.mark.exhaustive
@pytest.mark.parametrize("project", [ROOT, MANAGED], ids=["plain", "managed"])
@pytest.mark.parametrize("runtime", RUNTIMES)
def test_the_jobs_run_on_both_engines_after_an_install_into_a_runtimes_packages(
    tmp_path, run, runtime, project
):
    before = {*RUNTIMES[runtime].split(), *["pyspark==3.5.0", "setuptools==68.0.0"] * (project == MANAGED)}
    run("pip", "install", "--no-compile", *before)
    run("pip", "install", "--no-compile", project)
    after = {*run("pip", "freeze", "--all").stdout.split()}
    if project == MANAGED:
        assert {pin.partition("==")[0] for pin in before - after} <= {"pyarrow", "scipy"}
        assert "pyspark" not in run("pip", "show", "binmetrics-spark").stdout
    run("python", "-c", "import pandas, pyarrow, scipy.stats; pyarrow.table({'a': [1]}).to_pandas()")
    assert "report: binmetrics-demo/results/report.html" in run("binmetrics", "demo").stdout
    write(tmp_path / "f.parquet", rows := predictions(500))
    run("binmetrics", "evaluate", "--input", "f.parquet", "--output", "out", "--engine", "spark")
    assert bm.load(tmp_path / "out").value("roc_auc") == pytest.approx(
        roc_auc_score(rows["label"], rows["score"])
    )


@pytest.mark.exhaustive
@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_the_demo_runs_and_each_missing_extra_gives_a_line_that_installs_it(tmp_path, run, origin):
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
