"""The manual's examples print what it shows, and its reference pages match the code."""

import os
import re
import shlex
import shutil
from contextlib import contextmanager

import pytest

from binmetrics_spark.cli import main
from binmetrics_spark.config import plan_for
from binmetrics_spark.counts.aggregators import AGGREGATORS
from binmetrics_spark.demo import write_data, write_logs
from binmetrics_spark.metrics import METRICS
from binmetrics_spark.settings import FIELDS, settings_by_topic
from binmetrics_spark.tables.schemas import COMPARISON, DIAGNOSIS, EVALUATION, RUNS
from tests.support.files import ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def examples():
    """Python, and commands of `binmetrics`. An `output` block after one shows some lines that it prints."""
    pattern = r"^```(bash|python)\n(.*?)^```\n(?:\n```output\n(.*?)^```)?"
    for page in PAGES:
        for number, (language, code, shown) in enumerate(re.findall(pattern, page.read_text(), re.S | re.M)):
            if language == "python" or code.startswith("binmetrics"):
                marks = [pytest.mark.spark] * ("SparkSession" in code or ".show(" in code)
                yield pytest.param(language, code, shown, id=f"{page.name}-{number}", marks=marks)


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


@pytest.mark.parametrize(("language", "code", "shown"), list(examples()))
def test_an_example_prints_what_the_page_shows(
    request, language, code, shown, demo_data, tmp_path, monkeypatch, capsys
):
    if request.node.get_closest_marker("spark"):
        request.getfixturevalue("spark")
    if "binmetrics-demo/results" in code:
        shutil.copytree(request.getfixturevalue("demo_output"), tmp_path / "binmetrics-demo/results")
    shutil.copytree(demo_data, tmp_path / "binmetrics-demo", copy_function=os.link, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    capsys.readouterr()
    if language == "python":
        with registries_restored():
            exec(code, {})
    else:
        for line in code.replace("\\\n", " ").splitlines():
            assert main(shlex.split(line, comments=True)[1:]) == 0, line
    printed = capsys.readouterr().out
    assert bool(printed) == bool(shown), printed
    lines = (re.escape(line).replace(re.escape("..."), ".*") for line in shown.splitlines() if line != "...")
    assert re.search(r"(?:.*\n)*?".join(rf"^{line} *\n" for line in lines), printed, re.MULTILINE), printed


@pytest.mark.parametrize("block", [block for page in PAGES for block in blocks(page, "toml")])
def test_the_settings_in_examples_are_valid(block, tmp_path):
    (tmp_path / "a.toml").write_text(block)
    for job in ("evaluate", "monitor"):
        assert plan_for(job, {}, tmp_path / "a.toml")


def test_every_example_that_writes_runs_limits_them():
    blocks_of_bash = (block.replace("\\\n", " ") for page in PAGES for block in blocks(page, "bash"))
    commands = [line for block in blocks_of_bash for line in block.splitlines() if "--output" in line]
    assert [line for line in commands if not re.search(r"--keep-runs|binmetrics (report|demo)", line)] == []
    assert all(plan_for("monitor", {}, path).settings.keep_runs for path in (ROOT / "conf").glob("*.toml"))


def test_the_settings_page_lists_every_setting():
    def line(field):
        values = field.default if isinstance(field.default, tuple) else [field.default]
        default = "".join(
            f"`{str(value).lower() if value is False else value}`" for value in values if value is not None
        )
        jobs = ", ".join(field.metadata["jobs"])
        return f"| `{field.name}` | {default} | {jobs} | {field.metadata['description']} |"

    page = (ROOT / "docs/settings.md").read_text()
    listed = [text for text in page.splitlines() if text.startswith(("| `", "## "))]
    topics = settings_by_topic()
    assert listed == [text for topic in topics for text in (f"## {topic}", *map(line, topics[topic]))]
    assert sum(map(len, topics.values())) == len(FIELDS)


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


def test_the_results_page_lists_every_column():
    page = (ROOT / "docs/results.md").read_text()
    for table, schema in (EVALUATION | COMPARISON).items():
        (line,) = [text for text in page.splitlines() if text.startswith(f"| `{table}` |")]
        line += (ROOT / "docs/dashboards.md").read_text() * (table == "summary")
        assert set(schema.names[5:-1]) <= set(re.findall(r"`(\w+)`", line)), table
    assert all(f"`{column}`" in page for column in RUNS.names)
    page = (ROOT / "docs/diagnose.md").read_text()
    assert all(f"`{column.removeprefix('rest_')}`" in page for column in DIAGNOSIS["weak_spots"].names[5:-1])


def test_links_lead_somewhere():
    links = [(page, link) for page in PAGES for link in re.findall(r"\]\(([^)#:]+)[)#]", page.read_text())]
    assert [link for page, link in links if not (page.parent / link).exists()] == []
