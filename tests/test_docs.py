"""The manual's examples run, and its reference pages match the code."""

import re
import shlex
import shutil

import pytest

from binmetrics_spark.cli import main
from binmetrics_spark.config import FIELDS, settings_for
from binmetrics_spark.tables.schemas import COMPARISON, EVALUATION, RUNS
from tests.support.files import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def commands(page):
    """Those of `binmetrics`, but for the demo, which the fixture has run."""
    lines = [line for block in blocks(page, "bash") for line in block.replace("\\\n", " ").splitlines()]
    words = [shlex.split(line, comments=True) for line in lines]
    return [line[1:] for line in words if line and line[0].endswith("binmetrics") and line[1] != "demo"]


@pytest.mark.parametrize(
    "page", [p for p in PAGES if commands(p) or blocks(p, "python")], ids=lambda p: p.name
)
def test_the_examples_run(spark, page, demo_output, tmp_path, monkeypatch):
    shutil.copytree(demo_output, tmp_path / "binmetrics-demo/results")
    (tmp_path / "binmetrics-demo/predictions").symlink_to(demo_output.parent / "predictions")
    (tmp_path / "conf").symlink_to(ROOT / "conf")
    monkeypatch.chdir(tmp_path)
    for command in commands(page):
        # The demo has a planted incident, so a gate on alerts fails.
        assert main(command) in ((0, 3) if command[0] == "monitor" else (0,)), command
    for block in blocks(page, "python"):
        exec(block, {})


@pytest.mark.parametrize("block", [block for page in PAGES for block in blocks(page, "toml")])
def test_the_settings_in_examples_are_valid(block, tmp_path):
    (tmp_path / "a.toml").write_text(block)
    for job in ("evaluate", "monitor"):
        assert settings_for(job, {}, tmp_path / "a.toml")


def test_the_settings_page_lists_every_setting():
    def line(field):
        values = field.default if isinstance(field.default, tuple) else [field.default]
        default = "".join(
            f"`{str(value).lower() if value is False else value}`" for value in values if value is not None
        )
        jobs = ", ".join(field.metadata["jobs"])
        return f"| `{field.name}` | {default} | {jobs} | {field.metadata['description']} |"

    listed = [text for text in (ROOT / "docs/settings.md").read_text().splitlines() if text.startswith("| `")]
    assert listed == [line(field) for field in FIELDS.values()]


def test_the_results_page_lists_every_column():
    page = (ROOT / "docs/results.md").read_text()
    for table, schema in (EVALUATION | COMPARISON).items():
        (line,) = [text for text in page.splitlines() if text.startswith(f"| `{table}` |")]
        assert set(schema.names[5:]) <= set(re.findall(r"`(\w+)`", line)), table
    assert all(f"`{column}`" in page for column in RUNS.names)


def test_links_lead_somewhere():
    links = [(page, link) for page in PAGES for link in re.findall(r"\]\(([^)#:]+)[)#]", page.read_text())]
    assert [link for page, link in links if not (page.parent / link).exists()] == []
