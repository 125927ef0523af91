"""The manual's examples print what it shows, and its reference pages match the code."""

import json
import os
import re
import shutil
import sys
import tomllib
from contextlib import contextmanager
from pathlib import Path

import pytest

from binmetrics_spark.config import plan_for
from binmetrics_spark.counts.aggregators import AGGREGATORS
from binmetrics_spark.demo import write_data, write_logs
from binmetrics_spark.errors import SettingsError
from binmetrics_spark.metrics import METRICS
from binmetrics_spark.settings import FIELDS
from docs.generate import SCHEMA, example_of, generated
from tests.support.files import ROOT
from tests.support.processes import QUICK_JVM, run

GUIDES = [ROOT / "README.md", *sorted(ROOT.glob("docs/guides/*.md"))]
MANUAL = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
PAGES = [*MANUAL, ROOT / "CHANGELOG.md"]
EXAMPLE = re.compile(r"^```(bash|python|toml|sql)\n(.*?)^```\n(?:\n```output\n(.*?)^```)?", re.S | re.M)


def blocks(page, language):
    return [code for kind, code, _ in EXAMPLE.findall(page.read_text()) if kind == language]


def pages_with_examples():
    for page in PAGES:
        if code := "".join(code for _, code, _ in EXAMPLE.findall(page.read_text())):
            marks = [pytest.mark.spark] * ("SparkSession" in code or "spark-submit" in code)
            yield pytest.param(page, id=page.name, marks=marks)


@contextmanager
def registries_restored():
    """An example may add an aggregator or a metric."""
    aggregators, metrics = len(AGGREGATORS), {*METRICS}
    try:
        yield
    finally:
        del AGGREGATORS[aggregators:]
        for name in METRICS.keys() - metrics:
            del METRICS[name]


@pytest.fixture(scope="module")
def demo_data(tmp_path_factory):
    write_data(folder := tmp_path_factory.mktemp("data"))
    write_logs(folder)
    return folder


@pytest.fixture
def checkout(page, demo_data, request, tmp_path, monkeypatch):
    """As it is after `make demo`."""
    shutil.copytree(demo_data, tmp_path / "binmetrics-demo", copy_function=os.link)
    if any("binmetrics-demo/results" in code for _, code, _ in EXAMPLE.findall(page.read_text())):
        shutil.copytree(request.getfixturevalue("demo_output"), tmp_path / "binmetrics-demo/results")
    for name in ("Makefile", "binmetrics_spark", "conf", "jobs"):
        (tmp_path / name).symlink_to(ROOT / name)
    monkeypatch.chdir(tmp_path)


def printed_by_bash(code):
    """Only `spark-submit` is given Spark, as on a machine that has nothing else set up."""
    options = f"{QUICK_JVM} -Dspark.ui.enabled=false"
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    script = f"exec 2>&1; unset SPARK_HOME\n{code}"
    finished = run("bash", "-e", "-c", script, PATH=path, JAVA_TOOL_OPTIONS=options)
    assert finished.returncode == 0, finished.stdout
    return finished.stdout


@pytest.mark.parametrize("page", list(pages_with_examples()))
def test_the_examples_of_a_page_run_in_order_and_print_what_it_shows(page, checkout, request, capsys):
    if "SparkSession" in page.read_text():
        request.getfixturevalue("spark")
    for language, code, shown in EXAMPLE.findall(page.read_text()):
        capsys.readouterr()
        if language == "python":
            with registries_restored():
                exec(code, {})
        elif language == "toml":
            name = re.match(r"# (\S+\.toml)\n", code)
            (path := Path(name[1] if name else "example.toml")).write_text(code)
            assert all(plan_for(job, {}, path) for job in ("evaluate", "monitor"))
        elif language == "sql":
            import duckdb

            assert duckdb.sql(code).fetchall()
        printed = printed_by_bash(code) if language == "bash" else capsys.readouterr().out
        assert bool(printed) == bool(shown), printed
        lines = (line for line in shown.splitlines() if line != "...")
        patterns = (re.escape(line).replace(re.escape("..."), ".*") for line in lines)
        assert re.search(r"(?:.*\n)*?".join(rf"^{line} *\n" for line in patterns), printed, re.M), printed


def test_every_example_that_writes_runs_limits_them():
    blocks_of_bash = (block.replace("\\\n", " ") for page in PAGES for block in blocks(page, "bash"))
    commands = [line for block in blocks_of_bash for line in block.splitlines() if "--output" in line]
    assert [line for line in commands if not re.search(r"--keep-runs|binmetrics (report|demo)", line)] == []
    assert all(plan_for("monitor", {}, path).settings.keep_runs for path in (ROOT / "conf").glob("*.toml"))


def test_the_reference_and_the_schema_are_current():
    stale = [path.name for path, text in generated().items() if path.read_text() != text]
    assert stale == [], "run `make generate`"


def test_the_schema_takes_every_example():
    from jsonschema import Draft7Validator

    Draft7Validator.check_schema(schema := json.loads(SCHEMA.read_text()))
    texts = [path.read_text() for path in (ROOT / "conf").glob("*.toml")]
    texts += [*map(example_of, FIELDS.values()), *(text for page in PAGES for text in blocks(page, "toml"))]
    for text in texts:
        Draft7Validator(schema).validate(json.loads(json.dumps(tomllib.loads(text), default=str)))


@pytest.mark.parametrize(
    "line", ["treshold = 0.5", 'engine = "dask"', "confidence = 95", 'exact = "maybe"', "top_k = [1.5]"]
)
def test_the_schema_and_the_jobs_refuse_the_same_mistakes(line, tmp_path):
    from jsonschema import Draft7Validator

    assert not Draft7Validator(json.loads(SCHEMA.read_text())).is_valid(tomllib.loads(line))
    (tmp_path / "a.toml").write_text(line)
    with pytest.raises(SettingsError, match=line.split()[0]):
        plan_for("evaluate", {}, tmp_path / "a.toml")


@pytest.mark.parametrize("name", FIELDS)
def test_the_example_of_a_setting_is_accepted_beside_those_that_it_needs(name, tmp_path):
    join = ("labels", "id", "period")
    needs = {
        **dict.fromkeys(["labels", "labels_table", "deduplicate"], ("id",)),
        **dict.fromkeys(["id", "label_id", "positives_only", "label_time"], join),
        **dict.fromkeys(["label_window", "as_of"], (*join, "label_time")),
        **dict.fromkeys(["grain", "timezone", "since", "until"], ("period",)),
        **dict.fromkeys(["baseline", "threshold"], ("model_column",)),
        **dict.fromkeys(["fp_cost", "fn_cost"], ("fp_cost", "fn_cost")),
        **dict.fromkeys(["database", "notify"], ("output",)),
        **dict.fromkeys(["min_odds_ratio", "max_spots"], ("feature",)),
        "propensity": ["blocked"],
        "check": ["segment"],
        "fail_margin": ["score"],
    }
    (tmp_path / "a.toml").write_text("\n".join(example_of(FIELDS[n]) for n in {name, *needs.get(name, ())}))
    settings = plan_for(FIELDS[name].metadata["jobs"][0], {}, tmp_path / "a.toml").settings
    assert getattr(settings, name) != FIELDS[name].default


def test_the_manual_stays_short():
    def words(pages):
        return sum(len(page.read_text().split()) for page in pages)

    assert words(GUIDES) < 6_000
    assert words(MANUAL) < 21_000


def test_the_tour_runs_and_finds_its_weak_spot(tmp_path):
    import nbformat
    from nbclient import NotebookClient

    tour = nbformat.read(ROOT / "docs/tour.ipynb", as_version=4)
    NotebookClient(tour, timeout=300, resources={"metadata": {"path": tmp_path}}).execute()
    outputs = [output for cell in tour.cells for output in cell.get("outputs", ())]
    assert [output.text for output in outputs if output.get("name") == "stderr"] == []
    shown = [output.data for output in outputs if "data" in output]
    assert sum("application/vnd.plotly.v1+json" in data for data in shown) == 3
    *_, verdicts, spots = (data["text/plain"] for data in shown if "text/plain" in data)
    assert re.search(r"roc_auc .* better", verdicts)
    assert re.search(r"device = 'tablet' +too low", spots)


def test_links_lead_to_a_file_and_a_heading():
    def anchors(page):
        titles = re.findall(r"^#+ (.*)", page.read_text(), re.M)
        return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}

    broken = []
    for page in [*PAGES, ROOT / "docs/tour.ipynb"]:
        for file, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]*))?\)", page.read_text()):
            target = page.parent / (file or page.name)
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append((page.name, file, anchor))
    assert broken == []
