"""A message, through Apprise, when an incident opens or closes and when a check starts or stops failing."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from binmetrics_spark.counts.groups import ALL
from binmetrics_spark.errors import SettingsError, counted, quoted, warn
from binmetrics_spark.extras import imported
from binmetrics_spark.report.incidents import find_incidents
from binmetrics_spark.report.text import visible
from binmetrics_spark.report.view import View
from binmetrics_spark.report.wording import readable
from binmetrics_spark.store.outbox import Mailbox, Notification, Outbox
from binmetrics_spark.store.paths import StoragePath
from binmetrics_spark.tables.reading import Tables

_MOST_OUTCOMES = 5  # of a check, in its message
_MOST_CHARACTERS = 1_500
# In one run, and waiting for one URL. The rest are counted in a last message.
_MOST_NEW, _MOST_WAITING = 20, 100
# Chat services call people by "@everyone" or "<!channel>" even in plain text, and link "<url|text>".
_MARKUP = re.compile(r"(?<!\w)@(?=\w)|<(?=[!@#]|\w+:)")


class _Status(NamedTuple):
    is_bad: bool
    title: str
    body: str


def require_valid(urls: Sequence[str]) -> None:
    for number, url in enumerate(urls, 1):
        with _unlogged():
            is_valid = len(_client(url)) > 0
        if not is_valid:
            raise SettingsError(
                f"URL {number} of `notify` is not one that Apprise can use. It is a secret, so it is not "
                "shown. A plain webhook is written json://HOST/PATH, or jsons:// for HTTPS"
            )


def notify(tables: Tables, job: str, output: StoragePath, urls: Sequence[str]) -> None:
    """Tell each URL what has changed since it was last told. A monitor also tells of the checks."""
    view, outbox = View(tables), Outbox.load(output)
    statuses = {"check": _checks(view)} | ({"incident": _incidents(view)} if job == "monitor" else {})
    mailboxes = [outbox.mailbox_of(url) for url in urls]
    for mailbox in mailboxes:
        for kind, now in statuses.items():
            _queue(mailbox, kind, now, f"\n\nResults: {output}")
    outbox.save()  # first, so that a run which dies here loses no message
    for number, (url, mailbox) in enumerate(zip(urls, mailboxes, strict=True), 1):
        while mailbox.waiting and _send(url, mailbox.waiting[0]):
            del mailbox.waiting[0]
            outbox.save()
        if mailbox.waiting:
            unsent = counted(len(mailbox.waiting), "message")
            warn("%s could not be sent to URL %d of `notify`. The next run tries again", unsent, number)


def _queue(mailbox: Mailbox, kind: str, now: dict[str, _Status], footer: str) -> None:
    told, news = mailbox.told.get(kind), []
    removed = {
        key: _Status(False, f"The {kind} is gone", f"{visible(quoted(key))} is no longer in the results.")
        for key, was_bad in (told or {}).items()
        if was_bad and key not in now
    }
    for key, status in (now | removed).items():
        # An incident may come and go between two runs. Those that were over before the first are no news.
        was_missed = kind == "incident" and told is not None and key not in told
        if status.is_bad != (told or {}).get(key, False) or was_missed:
            body = status.body[:_MOST_CHARACTERS] + "..." * (len(status.body) > _MOST_CHARACTERS)
            news.append(Notification(status.title, body + footer, status.is_bad))
    if (rest := len(news) - _MOST_NEW) > 0:
        title = f"{counted(rest, f'more {kind}')} changed"
        news[_MOST_NEW:] = [Notification(title, f"The table {kind}s lists them.{footer}", True)]
    mailbox.told[kind] = {key: status.is_bad for key, status in now.items()}
    mailbox.waiting = [*mailbox.waiting, *news][-_MOST_WAITING:]


def _incidents(view: View) -> dict[str, _Status]:
    statuses = {}
    for incident in find_incidents(view):
        name, is_open = incident.id, incident.is_open
        advice = f"\nIf this is as it should be, give `monitor` --accept {name}." * is_open
        title = f"Incident {name} {'opened' if is_open else 'closed'}"
        statuses[name] = _Status(is_open, title, f"{incident.message}.{advice}")
    return statuses


def _checks(view: View) -> dict[str, _Status]:
    """A check fails as a whole, so that a new period or segment is no news."""
    failures: dict[str, list[str]] = defaultdict(list)
    rows = view.rows("checks", ["check", "segment", "passed", "message"])
    for row in sorted(rows, key=lambda row: (row["check"], row["segment"] != ALL, row["message"])):
        failures[row["check"]] += [] if row["passed"] else [readable(row["message"], row["segment"])]
    statuses = {}
    for check, failed in failures.items():
        more = [f"and {rest:,} more"] if (rest := len(failed) - _MOST_OUTCOMES) > 0 else []
        body = "\n".join([*failed[:_MOST_OUTCOMES], *more]) or f"{visible(quoted(check))} passed."
        statuses[check] = _Status(bool(failed), "A check fails" if failed else "A check passes again", body)
    return statuses


def _send(url: str, message: Notification) -> bool:
    body = _MARKUP.sub("\\g<0>\u200b", message.body)
    kind = "failure" if message.is_bad else "success"
    with _unlogged():
        return bool(_client(url).notify(body, f"binmetrics: {message.title}", kind, body_format="text"))


def _client(url: str) -> Any:
    return imported("apprise", extra="notify").Apprise(url)


@contextmanager
def _unlogged() -> Iterator[None]:
    """Apprise and the HTTP libraries under it write URLs to their logs."""
    before = logging.root.manager.disable
    logging.disable()
    try:
        yield
    finally:
        logging.disable(before)
