"""Nightly runs against a real webhook."""

import inspect
import json
import logging
import re
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import binmetrics_spark as bm
from binmetrics_spark.cli import main
from binmetrics_spark.notify_urls import service_of
from tests.drift.simulation import day

SECRET = "s3cr3t-t0ken"


class Webhook:
    def __init__(self):
        self.messages, self.port, self._server = [], 0, None
        self.refuses = lambda message: False
        self.start()
        self.url = f"json://user:{SECRET}@127.0.0.1:{self.port}/{SECRET}"

    def start(self):
        hook = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                is_refused = hook.refuses(message)
                hook.messages += [message | {"path": self.path}] * (not is_refused)
                self.send_response(400 if is_refused else 200)
                self.end_headers()
                self.wfile.write(json.dumps({"requestId": f"request-{len(hook.messages)}"}).encode())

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
        titles = (message["title"].removeprefix("binmetrics: ") for message in self.messages)
        return [re.sub(r"^Check \w{8}", "Check", title) for title in titles]

    def stand_in_for(self, url, addresses, monkeypatch):
        """These services' addresses are not part of their URLs, but a table in Apprise's plugin."""
        table = getattr(inspect.getmodule(service_of(url)), addresses)
        for region in table:
            monkeypatch.setitem(table, region, f"http://127.0.0.1:{self.port}/alerts")
        return url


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


@pytest.mark.slow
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
    assert re.match(r"country=BR: \S+ of the rows were positive", flaky.messages[0]["message"])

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
    assert hook.titles == ["Check fails", "Check passes again"]
    assert f"country=BR, {day(15)} is 0.1" in hook.messages[0]["message"]
    assert bm.evaluate(nights.input, score=(), check="positive_rate > 1").failures
    assert len(hook.messages) == 2
    nights.evaluate(check="positive_rate > 1")
    nights.evaluate()
    assert hook.titles[2:] == ["Check fails", "The check is gone"]


def test_an_open_incident_that_gets_worse_is_told_again_once(tmp_path, hooks):
    nights, (hook, _) = Nights(tmp_path), hooks
    for factor in (2, 2, 2, 2, 6, 6, 6, 6):
        (name,) = nights.run(factor, hook.url).to_pandas("incidents").incident_id
    assert hook.titles == [f"Incident {name} opened", f"Incident {name} got worse"]
    assert re.search(
        rf"worse in country=BR: (2[7-9]|3[0-2])\.\d% of the rows were positive on {day(18)}",
        hook.messages[1]["message"],
    )


def test_a_cause_is_told_once_labels_show_it(tmp_path, hooks):
    random, days = np.random.default_rng(92), np.repeat(np.arange(22), 5000)
    labels = random.random(len(days)) < 0.1
    scores = random.normal(2 * labels) + (days >= 20)
    for labelled in (20, 22, 22):
        rows = {"day": [*map(day, days)], "label": pa.array(labels, mask=days >= labelled), "score": scores}
        bm.evaluate(pa.table(rows), period="day", output=tmp_path)
        (name,) = bm.monitor(tmp_path, notify=hooks[0].url).to_pandas("incidents").incident_id
    assert hooks[0].titles == [f"Incident {name} opened", f"Incident {name} has the cause model"]


def test_a_message_that_is_refused_holds_up_no_other(tmp_path, hooks, caplog):
    nights, (hook, _) = Nights(tmp_path), hooks
    hook.refuses = lambda message: "> 0.5" in message["message"]
    checks = [f"positive_rate > {least}" for least in (0.5, 0.6, 0.7)]
    for count in (1, 2, 3):
        nights.evaluate(check=checks[:count], notify=hook.url)
        assert len(hook.messages) == count - 1
    assert caplog.text.count("1 message could not be sent") == 3
    assert len({message["title"] for message in hook.messages}) == 2


def test_pagerduty_gets_what_fits_and_resolves_each_alert_by_its_own_key(tmp_path, hooks, monkeypatch):
    nights, (hook, _) = Nights(tmp_path, "B" * 200), hooks
    url = hook.stand_in_for(f"pagerduty://{'k' * 32}@{SECRET}", "PAGERDUTY_API_LOOKUP", monkeypatch)
    hook.refuses = lambda message: "payload" in message and len(message["payload"]["summary"]) > 1024
    checks = ["positive_rate > 0.5", "positive_rate > 0.5 per country in every period"]
    nights.add(4)
    nights.evaluate(check=checks)
    (name,) = bm.monitor(nights.output, notify=url).to_pandas("incidents").incident_id
    assert max(len(message["payload"]["summary"]) for message in hook.messages) > 1000
    nights.evaluate(check=checks[:1])
    bm.monitor(nights.output, notify=url, accept=name)
    assert [message["event_action"] for message in hook.messages] == ["trigger"] * 3 + ["resolve"] * 2
    incident, kept, removed, *resolved = (message["dedup_key"] for message in hook.messages)
    assert (len({incident, kept, removed}), resolved) == (3, [incident, removed])


def test_opsgenie_closes_its_alert_on_a_later_night(tmp_path, hooks, monkeypatch):
    nights, (hook, _) = Nights(tmp_path), hooks
    url = hook.stand_in_for(f"opsgenie://{SECRET}", "OPSGENIE_API_LOOKUP", monkeypatch)
    for factor in (3, 1):
        nights.add(factor)
        nights.evaluate(check="positive_rate < 0.08 in latest period", notify=url)
    assert [message["path"].partition("?")[0] for message in hook.messages] == [
        "/alerts",
        "/alerts/request-1/close",
    ]


@pytest.mark.parametrize(
    "flag",
    [
        "--check",
        "--segment",
        "--where",
        "--html",
        "--output",
        "--positive",
        "--keep-runs",
        "--notfy",
        "--config",
    ],
)
def test_a_url_in_another_flag_is_neither_shown_nor_stored(
    tmp_path, hooks, flag, capsys, caplog, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    pq.write_table(pa.table({"label": [0, 1], "score": [0.1, 0.9]}), "in.parquet")
    try:
        code = main(["evaluate", "--input", "in.parquet", "--output", "out", flag, hooks[0].url])
    except SystemExit as refusal:
        code = refusal.code
    assert code == 2
    assert SECRET not in "".join(capsys.readouterr()) + caplog.text
    assert [path.name for path in tmp_path.iterdir()] == ["in.parquet"]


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
    assert hooks[0].titles == ["Check fails"]
    assert caplog.text.count("_outbox.json is damaged") == 1
