import os
import pty
import re
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

import binmetrics_spark as bm
from binmetrics_spark.cli import main
from binmetrics_spark.config import fields_of
from binmetrics_spark.keywords import with_keywords
from tests.support.files import PUBLIC_DATA, needs_public_data, predictions, run_of, write
from tests.support.processes import environment, run

COMMAND = Path(sys.executable).with_name("binmetrics")
NO_JAVA = {"PATH": "/nowhere", "JAVA_HOME": "", "SPARK_HOME": ""}


def test_a_failed_check_exits_with_3_and_still_publishes(tmp_path, capsys):
    path = write(tmp_path / "f.parquet", predictions(100))
    assert (
        main(
            ["evaluate", "--input", str(path), "--output", str(tmp_path / "out"), "--check", "roc_auc > 0.99"]
        )
        == 3
    )
    printed = capsys.readouterr()
    assert "roc_auc > 0.99" in printed.out
    assert "\x1b" not in printed.out + printed.err
    assert len(bm.load(tmp_path / "out").failures) == 1


def test_what_a_task_refuses_exits_with_2_and_stays_text(engine, tmp_path, capsys):
    write(tmp_path / "in/a.parquet", label=[1], **{"score\x1b[2J[red]": [0.5]})
    write(tmp_path / "in/b.parquet", label=[1], score=[0.5])
    assert main(["evaluate", "--input", str(tmp_path / "in"), "--output", str(tmp_path / "out")]) == 2
    message = capsys.readouterr().err.splitlines()[-1]
    assert message.startswith('error: there is no column "score" in')
    assert "[2J[red]" in message
    assert "\x1b" not in message
    with pytest.raises(bm.OutputError, match="no finished run"):
        bm.load(tmp_path / "out")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("evaluate --input a --output b --treshold 1", 'Did you mean "--threshold"'),
        ("monitor", "binmetrics monitor RESULTS"),
        ("evaluate --output a", "a file or a folder as the first argument, or --table NAME"),
        ("evaluate a --input b", "give the input once"),
        ("compare --input a --output b --score p", "two scores"),
        ("evaluate --config nowhere.toml", "cannot read nowhere.toml"),
        ("report --output nowhere", "no finished run"),
    ],
)
def test_mistakes_get_one_line(arguments, message, capsys):
    assert main(arguments.split()) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


def test_help_lists_a_jobs_settings_under_their_topics(capsys):
    with pytest.raises(SystemExit):
        main(["compare", "--help-all"])
    shown = capsys.readouterr().out
    assert re.findall(r"^  --([\w-]+)", shown, re.MULTILINE)[3:] == [
        field.name.replace("_", "-") for field in fields_of("compare")
    ]
    assert re.search(r"^Periods:\n  --period ", shown, re.MULTILINE)
    assert "Drift:" not in shown


def test_help_has_a_dozen_settings_and_says_where_the_rest_are(capsys):
    with pytest.raises(SystemExit):
        main(["evaluate", "--help"])
    shown = capsys.readouterr().out
    assert len(re.findall(r"^  --([\w-]+)", shown, re.MULTILINE)[3:]) == 12
    assert f"--help-all shows {len(fields_of('evaluate')) - 12} more settings" in shown


def test_a_first_run_needs_only_a_file_and_leaves_nothing_behind(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("f.csv").write_text("y,p\n0,0.1\n0,0.4\n1,0.35\n1,0.8\n")
    assert main(["evaluate", "f.csv", "--label", "y", "--score", "p"]) == 0
    printed = capsys.readouterr()
    assert re.search(r"^ROC AUC +0.750", printed.out, re.MULTILINE)
    assert (printed.err, os.listdir()) == ("", ["f.csv"])


def test_a_warning_is_printed_once_even_if_the_job_then_fails(tmp_path, capsys):
    write(tmp_path / "f.parquet", predictions(100))
    (tmp_path / "notes.txt").write_text("Scores")
    for flags, code in (([], 0), (["--label", "nothing"], 2)):
        assert main(["evaluate", str(tmp_path), *flags]) == code
        assert "".join(capsys.readouterr()).count("warning: skipped 1 file") == 1


def test_the_whole_demo_prints_at_most_30_lines(tmp_path, capsys):
    assert main(["demo", "--output", str(tmp_path)]) == 0
    lines = "".join(capsys.readouterr()).splitlines()
    assert len(lines) <= 30
    assert {"alert", "spot", "verdict", "ok", "report"} < {line.partition(":")[0] for line in lines}


@pytest.mark.parametrize(
    ("message", "in_python"),
    [
        ("Say: --positive 'very poor' --negative VALUE", "Say: positive='very poor', negative=VALUE"),
        ("as in --label a b --score p q", "as in label=['a', 'b'], score=['p', 'q']"),
        ("give --score '' if there is none.", "give score='' if there is none."),
        ("Use --since or --until, or --max-invalid 0.2.", "Use `since` or `until`, or max_invalid=0.2."),
        ("start with --no-keep-expired", "start with keep_expired=False"),
        ("--positive 007", "positive='007'"),
        (
            'no column "a --label b" in x--id, for --conf a=b',
            'no column "a --label b" in x--id, for --conf a=b',
        ),
    ],
)
def test_python_gets_keywords_for_flags(message, in_python):
    assert with_keywords(message) == in_python


def test_labels_pair_with_scores_by_position(tmp_path, capsys):
    path = write(tmp_path / "f.parquet", click=[1, 0], p_click=[0.9, 0.1], buy=[0, 1], p_buy=[0.8, 0.2])
    command = f"evaluate --input {path} --output {tmp_path / 'out'} --label click --score p_click --label buy"
    assert main(command.split()) == 2
    assert "2 labels (click, buy) and 1 score (p_click)" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()
    assert main(f"{command} --score p_buy".split()) == 0
    assert [bm.load(tmp_path / "out").value("roc_auc", head=head) for head in ("click", "buy")] == [1, 0]


def test_a_repeated_flag_of_one_value_keeps_its_last_with_a_warning(tmp_path, capsys):
    path = write(tmp_path / "f.parquet", label=[1, 0], score=[0.9, 0.1])
    repeats = "--beta 3 --beta 4 --exact --no-exact --threshold 0.2 --threshold 0.3"
    assert main(f"evaluate --input {path} --output {tmp_path / 'out'} {repeats}".split()) == 0
    assert re.findall(r"warning: (\S+) takes one value", capsys.readouterr().err) == ["--beta", "--exact"]
    stored = run_of(bm.load(tmp_path / "out"))["settings"]
    assert all(text in stored for text in ('"exact": false', '"beta": 4.0', '"label": "label"'))


def test_a_missing_java_gets_one_line(tmp_path):
    flags = ["--input", "in", "--output", "out", "--engine", "spark", "--verbose"]
    finished = run(COMMAND, "evaluate", *flags, cwd=tmp_path, **NO_JAVA)
    assert finished.returncode == 2
    choice, line = finished.stderr.splitlines()
    assert choice == "using the spark engine, because `engine` is set"
    assert "Java 17" in line
    assert "install" in line


@needs_public_data
def test_the_census_needs_neither_java_nor_pyspark(tmp_path):
    flags = [
        "--label",
        "employed",
        "--score",
        "predicted_probability",
        "--exact",
        "--output",
        tmp_path,
        "--verbose",
    ]
    python = [sys.executable, "-X", "importtime", "-m", "binmetrics_spark"]
    finished = run(*python, "evaluate", "--input", PUBLIC_DATA / "census", *flags, **NO_JAVA)
    assert finished.returncode == 0, finished.stderr
    assert "using the local engine, because there is no Spark session" in finished.stderr
    assert "pyspark" not in finished.stderr
    assert bm.load(tmp_path).value("roc_auc") == pytest.approx(0.9040350978804117, abs=1e-12)


@pytest.mark.parametrize("name", ["local", pytest.param("spark", marks=pytest.mark.cluster)])
def test_a_terminal_gets_a_bar_and_a_summary_without_sparks_noise(tmp_path, name):
    write(tmp_path / "f.parquet", predictions(100))
    variables = environment(TERM="xterm", COLUMNS="100")
    del variables["PYSPARK_PYTHON"], variables["SPARK_HOME"]  # as if the environment were not activated
    screen, terminal = pty.openpty()
    command = [COMMAND, "evaluate", "--input", "f.parquet", "--output", "out", "--engine", name]
    process = subprocess.Popen(command, cwd=tmp_path, env=variables, stdout=terminal, stderr=terminal)
    os.close(terminal)
    shown = b""
    with suppress(OSError):
        while chunk := os.read(screen, 1 << 16):
            shown += chunk
    os.close(screen)
    text = shown.decode()
    assert process.wait() == 0, text
    assert all(part in text for part in ("━", "ROC AUC", "results: out"))
    assert "counting 1 file" in text or name == "local"  # which may be done before the bar is drawn again
    assert not any(noise in text for noise in ("WARN", "log4j", "Stage"))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["f.parquet", "out"]


def test_the_demo_finds_its_incident(demo_output):
    alerts = bm.load(demo_output)._tables.read("drift", {"signal": ["positive_rate"]}).to_pylist()
    assert {row["segment"] for row in alerts if row["alert"] and row["segment"].startswith("country")} == {
        "country=BR"
    }
    assert (demo_output / "report.html").stat().st_size
