"""Nightly runs against a real webhook."""

import json
import logging
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import binmetrics_spark as bm
from binmetrics_spark.cli import main
from tests.drift.simulation import day

SECRET = "s3cr3t-t0ken"


class Webhook:
    def __init__(self):
        self.messages, self.port, self._server = [], 0, None
        self.start()
        self.url = f"json://user:{SECRET}@127.0.0.1:{self.port}/{SECRET}"

    def start(self):
        messages = self.messages

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                messages.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
                self.send_response(200)
                self.end_headers()

            def log_message(self, *_):
                pass

        self._server = HTTPServer(("127.0.0.1", self.port), Handler)
        self.port = self._server.server_port
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()

    def stop(self):
        self._server.shutdown()
        self._server.server_close()

    @property
    def titles(self):
        return [message["title"].removeprefix("binmetrics: ") for message in self.messages]


@pytest.fixture
def hooks(monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    pair = Webhook(), Webhook()
    yield pair
    for hook in pair:
        hook.stop()


class Nights:
    """A rate of 5% in two countries, which the first's `factor` multiplies."""

    def __init__(self, folder, country="BR"):
        self.input, self.output, self.days = folder / "in", folder / "out", 0
        self._random, self._country = np.random.default_rng(91), np.repeat([country, "US"], 4000)
        self.input.mkdir()
        for _ in range(14):
            self.add()

    def add(self, factor=1):
        labels = self._random.random(8000) < np.repeat([0.05 * factor, 0.05], 4000)
        rows = pa.table({"day": [day(self.days)] * 8000, "country": self._country, "label": labels})
        pq.write_table(rows, self.input / f"{self.days}.parquet")
        self.days += 1

    def evaluate(self, **options):
        settings = {"score": (), "period": "day", "segment": "country", "keep_runs": 1} | options
        return bm.evaluate(self.input, output=self.output, **settings)

    def run(self, factor, urls):
        self.add(factor)
        self.evaluate()
        return bm.monitor(self.output, notify=urls, keep_runs=1)


def test_thirty_nights_send_two_messages_for_one_incident_although_the_server_was_down(
    tmp_path, hooks, caplog
):
    (flaky, steady), nights, received = hooks, Nights(tmp_path), []
    caplog.set_level(logging.DEBUG)
    for night in range(30):
        if night == 5:
            flaky.stop()
        result = nights.run(2 if 5 <= night < 20 else 1, [flaky.url, steady.url])
        if night == 5:
            assert bm.load(nights.output).to_pandas("incidents").open.tolist() == [True]
            assert "1 message could not be sent to URL 1" in caplog.text
            flaky.start()
        received.append((len(flaky.messages), len(steady.messages)))
    (name,) = result.to_pandas("incidents").incident_id
    assert flaky.titles == steady.titles == [f"Incident {name} opened", f"Incident {name} closed"]
    assert received[4:7] == [(0, 0), (0, 1), (1, 1)]
    assert flaky.messages[0]["message"].startswith("country=BR: positive rate")

    result.report(nights.output / "report.html")
    assert SECRET not in caplog.text + result.to_pandas("runs").to_json()
    assert not any(
        SECRET.encode() in path.read_bytes() for path in nights.output.rglob("*") if path.is_file()
    )


def test_an_incident_between_two_runs_is_told_once_and_one_before_the_first_is_not(tmp_path, hooks):
    nights, (hook, newcomer) = Nights(tmp_path), hooks
    nights.run(1, hook.url)
    for factor in (5, 1, 1, 1, 1):
        nights.add(factor)
    for _ in range(2):
        (name,) = nights.run(1, f"{hook.url},{newcomer.url}").to_pandas("incidents").incident_id
    assert (hook.titles, newcomer.titles) == ([f"Incident {name} closed"], [])


def test_a_check_is_told_when_it_starts_and_stops_failing(tmp_path, hooks, monkeypatch):
    nights, (hook, _) = Nights(tmp_path), hooks
    monkeypatch.setenv("BINMETRICS_NOTIFY", f" {hook.url}\n")
    counts = []
    for factor in (1, 3, 3, 1, 1):
        nights.add(factor)
        nights.evaluate(check="positive_rate < 0.08 per country in latest period")
        counts.append(len(hook.messages))
    assert counts == [0, 1, 1, 2, 2]
    assert hook.titles == ["A check fails", "A check passes again"]
    assert f"country=BR, {day(15)} is 0.1" in hook.messages[0]["message"]
    assert bm.evaluate(nights.input, score=(), check="positive_rate > 1").failures
    assert len(hook.messages) == 2
    nights.evaluate(check="positive_rate > 1")
    nights.evaluate()
    assert hook.titles[2:] == ["A check fails", "The check is gone"]


def test_users_text_stays_text(tmp_path, hooks):
    nights = Nights(tmp_path, "<b>x</b> [a](b) <!channel> @everyone \x1b[31m")
    nights.run(
        4, [f"{hook.url}?format={form}" for hook, form in zip(hooks, ("html", "markdown"), strict=True)]
    )
    html, markdown = (hook.messages[0]["message"] for hook in hooks)
    assert "&lt;b&gt;x&lt;/b&gt;" in html
    assert r"\[a\]" in markdown
    assert not any(text in html + markdown for text in ("<b>", "<!channel", "@everyone", "\x1b"))


@pytest.mark.parametrize("url", [f"nowhere://{SECRET}", SECRET, f"slack://{SECRET}"])
def test_a_url_that_cannot_be_used_is_refused_before_any_work_and_not_shown(tmp_path, url, capsys, caplog):
    caplog.set_level(logging.DEBUG)
    assert main(["evaluate", "--input", "absent", "--output", str(tmp_path / "out"), "--notify", url]) == 2
    printed = capsys.readouterr().err + caplog.text
    assert "URL 1 of `notify`" in printed
    assert SECRET not in printed
    with pytest.raises(bm.SettingsError, match="needs `output`"):
        bm.evaluate("absent", notify=url)


@pytest.mark.parametrize(
    "content",
    [
        *(b"", b"\xff\xfe{", b"[]", b'{"salt": 1, "mailboxes": {}}', b'{"salt": "", "mailboxes": []}'),
        b'{"salt": "", "mailboxes": {"a": {"told": {"check": 3}, "waiting": [[1, 2, 3]]}}}',
        pytest.param(b"[" * 100_000, id="deep"),
    ],
)
def test_after_damage_to_the_outbox_what_fails_is_told_again(tmp_path, hooks, caplog, content):
    (tmp_path / "_outbox.json").write_bytes(content)
    rows = pa.table({"label": [0, 1]})
    for _ in range(2):
        bm.evaluate(rows, score=(), check="positive_rate > 1", output=tmp_path, notify=hooks[0].url)
    assert hooks[0].titles == ["A check fails"]
    assert caplog.text.count("_outbox.json is damaged") == 1
