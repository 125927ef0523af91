"""What each URL of `notify` has been told, and the messages that still wait for it."""

import hashlib
import json
import secrets
from dataclasses import asdict, dataclass, field
from typing import NamedTuple, Self

from pydantic import TypeAdapter

from binmetrics_spark.errors import warn
from binmetrics_spark.filesystems.paths import StoragePath, as_output_error
from binmetrics_spark.store.layout import OUTBOX

# A URL may hold a short password, so its fingerprint is salted and slow to guess.
_ROUNDS = 100_000


class Notification(NamedTuple):
    title: str
    body: str
    is_bad: bool
    key: str = ""  # the same in all messages about one incident or check


@dataclass
class Mailbox:
    # "incident" or "check" -> each one's id or text -> whether it is open or failing
    told: dict[str, dict[str, bool]] = field(default_factory=dict)
    # An open incident's id -> its causes and worsenings that have been told
    news: dict[str, list[str]] = field(default_factory=dict)
    # By the key of a message: the ids of its alerts, for a service that closes them by id
    alerts: dict[str, dict[str, list[str]]] = field(default_factory=dict)
    waiting: list[Notification] = field(default_factory=list)


@dataclass
class _Stored:
    salt: str
    mailboxes: dict[str, Mailbox]


@dataclass
class Outbox:
    location: StoragePath
    salt: str = field(default_factory=secrets.token_hex)
    mailboxes: dict[str, Mailbox] = field(default_factory=dict)

    @classmethod
    def load(cls, output: StoragePath) -> Self:
        location = output / OUTBOX
        with as_output_error(location):
            if not location.exists():
                return cls(location)
            content = location.get().to_pybytes()
        try:
            stored = TypeAdapter(_Stored).validate_json(content)
        except ValueError:
            warn("%s is damaged, so open incidents and failed checks are sent again", location)
            return cls(location)
        return cls(location, stored.salt, stored.mailboxes)

    def mailbox_of(self, url: str) -> Mailbox:
        fingerprint = hashlib.pbkdf2_hmac("sha256", url.encode(), self.salt.encode(), _ROUNDS).hex()
        return self.mailboxes.setdefault(fingerprint, Mailbox())

    def save(self) -> None:
        with as_output_error(self.location):
            self.location.put(json.dumps(asdict(_Stored(self.salt, self.mailboxes))).encode())
