"""A message, through Apprise, when an incident opens, changes or closes, and when a check's outcome does."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple
from urllib.parse import parse_qs, urlencode

from binmetrics_spark.counts.groups import ALL
from binmetrics_spark.drift.wording import Cause
from binmetrics_spark.errors import SettingsError, counted, quoted, warn
from binmetrics_spark.extras import imported
from binmetrics_spark.filesystems.paths import StoragePath
from binmetrics_spark.notify_urls import service_of, unlogged
from binmetrics_spark.report.incidents import find_incidents
from binmetrics_spark.report.text import visible
from binmetrics_spark.report.view import View, rows_by
from binmetrics_spark.report.wording import readable
from binmetrics_spark.store.outbox import Mailbox, Notification, Outbox
from binmetrics_spark.tables.reading import Tables

_MOST_OUTCOMES = 5  # of a check, in its message
# In one run, and waiting for one URL. The rest are counted in a last message.
_MOST_NEW, _MOST_WAITING = 20, 100
# After so many in a row the service is taken to be down, since each may cost a timeout.
_MOST_FAILURES = 5
# Chat services call people by "@everyone" or "<!channel>" even in plain text, and link "<url|text>".
_MARKUP = re.compile(r"(?<!\w)@(?=\w)|<(?=[!@#]|\w+:)")
# What Apprise's paging services call the key by which a later message finds an alert.
_KEY_OPTIONS = ("dedup", "entity_id", "alias")


class _Status(NamedTuple):
    is_bad: bool
    title: str
    body: str
    # While it stays bad: each fact that is worth a message of its own, with that message's title.
    news: Mapping[str, str] = {}


def require_valid(urls: Sequence[str]) -> None:
    for number, url in enumerate(urls, 1):
        if service_of(url) is None:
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
            _queue(mailbox, kind, now, output)
    outbox.save()  # first, so that a run which dies here loses no message
    for number, (url, mailbox) in enumerate(zip(urls, mailboxes, strict=True), 1):
        _deliver(outbox, mailbox, url)
        if mailbox.waiting:
            unsent = counted(len(mailbox.waiting), "message")
            warn("%s could not be sent to URL %d of `notify`. The next run tries again", unsent, number)


def _queue(mailbox: Mailbox, kind: str, now: dict[str, _Status], output: StoragePath) -> None:
    """New messages go first, and replace those about the same thing that are still waiting."""

    def message(name: str, title: str, body: str, is_bad: bool) -> Notification:
        key = f"binmetrics-{_digest(output.uri + kind + name, 24)}"
        return Notification(title, f"{body}\n\nResults: {output}", is_bad, key)

    told, new = mailbox.told.get(kind), []
    removed = {
        name: _Status(False, f"The {kind} is gone", f"{visible(quoted(name))} is no longer in the results.")
        for name, was_bad in (told or {}).items()
        if was_bad and name not in now
    }
    for name, status in (now | removed).items():
        # An incident may come and go between two runs. Those that were over before the first are no news.
        was_missed = kind == "incident" and told is not None and name not in told
        heard = mailbox.news.pop(name, [])
        if status.is_bad != (told or {}).get(name, False) or was_missed:
            new.append(message(name, status.title, status.body, status.is_bad))
        elif titles := [title for fact, title in status.news.items() if fact not in heard]:
            new.append(message(name, titles[0], status.body, status.is_bad))
        if status.is_bad and (heard or status.news):
            mailbox.news[name] = sorted({*heard, *status.news})
    if (rest := len(new) - _MOST_NEW) > 0:
        title = f"{counted(rest, f'more {kind}')} changed"
        new[_MOST_NEW:] = [message("", title, f"The table {kind}s lists them.", True)]
    mailbox.told[kind] = {name: status.is_bad for name, status in now.items()}
    keys = {each.key for each in new}
    mailbox.waiting = [*new, *(each for each in mailbox.waiting if each.key not in keys)][:_MOST_WAITING]


def _deliver(outbox: Outbox, mailbox: Mailbox, url: str) -> None:
    """A message that fails goes to the back, so that one which is always refused holds up no other."""
    failures = 0
    for message in [*mailbox.waiting]:
        is_sent = _send(url, message, mailbox)
        mailbox.waiting = mailbox.waiting[1:] + [message] * (not is_sent)
        outbox.save()
        if (failures := 0 if is_sent else failures + 1) == _MOST_FAILURES:
            return


def _incidents(view: View) -> dict[str, _Status]:
    statuses = {}
    for incident in find_incidents(view):
        name, text, news = incident.id, f"{incident.message}.", {}
        if not incident.is_open:
            statuses[name] = _Status(False, f"Incident {name} closed", text)
            continue
        if incident.worse_since:
            news[incident.worse_since] = f"Incident {name} got worse"
        if incident.cause != Cause.UNKNOWN:
            news[incident.cause] = f"Incident {name} has the cause {incident.cause}"
        if incident.feature:
            news["feature"] = f"Incident {name} was traced to a feature"
        advice = incident.advice
        if incident.cause != Cause.TRAFFIC:  # whose advice says so already
            advice += f" If this is as it should be, run `monitor` with --accept {name}."
        statuses[name] = _Status(True, f"Incident {name} opened", f"{text}\n{advice}", news)
    return statuses


def _checks(view: View) -> dict[str, _Status]:
    """A check fails as a whole, so that a new period or segment is no news."""
    rows = view.rows("checks", ["check", "segment", "passed", "message"])
    rows.sort(key=lambda row: (row["check"], row["segment"] != ALL, row["message"]))
    statuses = {}
    for check, outcomes in rows_by(rows, "check").items():
        failed = [readable(row["message"], row["segment"]) for row in outcomes if not row["passed"]]
        more = [f"and {rest:,} more"] if (rest := len(failed) - _MOST_OUTCOMES) > 0 else []
        body = "\n".join([*failed[:_MOST_OUTCOMES], *more]) or f"{visible(quoted(check))} passed."
        # Some services merge messages by their title, and not all of them escape a user's text in it.
        title = f"Check {_digest(check, 8)} {'fails' if failed else 'passes again'}"
        statuses[check] = _Status(bool(failed), title, body)
    return statuses


def _send(url: str, message: Notification, mailbox: Mailbox) -> bool:
    body = _MARKUP.sub("\\g<0>\u200b", message.body)
    service, kind = service_of(_with_options(url, message.key)), "failure" if message.is_bad else "success"
    for name, ids in mailbox.alerts.get(message.key, {}).items():
        service.store.set(name, ids)
    with unlogged():
        client = imported("apprise", extra="notify").Apprise(service)
        is_sent = bool(client.notify(body, f"binmetrics: {message.title}", kind, body_format="text"))
    # Opsgenie and Jira close by the id that they gave. What other services store may be a token.
    if is_sent and message.is_bad and "alias" in service.template_args:
        mailbox.alerts[message.key] = {name: service.store.get(name) for name in [*service.store.keys()]}
    elif is_sent:
        mailbox.alerts.pop(message.key, None)
    return is_sent


def _with_options(url: str, key: str) -> str:
    """Unless told to, Apprise neither cuts a message to the service's limit nor resolves an alert."""
    known, options = service_of(url).template_args, {"overflow": "truncate"}
    if key and (name := next(filter(known.__contains__, _KEY_OPTIONS), None)):
        options[name] = key
        if "map" in known.get("action", {}).get("values", ()):
            options["action"] = "map"
    address, _, query = url.partition("?")
    given = parse_qs(query.lower())
    added = urlencode({name: value for name, value in options.items() if name not in given})
    return f"{address}?{'&'.join(filter(None, [query, added]))}"


def _digest(text: str, length: int) -> str:
    return hashlib.sha256(ascii(text).encode()).hexdigest()[:length]
