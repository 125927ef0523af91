"""Any sequence of nights, against an archive that knows why each change was made."""

import signal
import sys
from itertools import count

import pandas as pd
import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    precondition,
    rule,
    run_state_machine_as_test,
)

from tests.counts.strategies import seeded
from tests.store.nights import LOGS, USERS, assert_holds, day, logged
from tests.support.files import ROOT, rows_by, rows_of
from tests.support.processes import run

# Whatever else happens in a night. None of it may change which rows the results hold.
NIGHT = st.fixed_dictionaries(
    {"is_busy": st.booleans(), "kill": st.sampled_from([0] * 8 + [*range(5, 120, 15)])},
    optional={
        "threshold": st.sampled_from([0.3, [0.5, 0.7]]),
        "segment": st.just("country"),
        "full": st.just(True),
        "exact": st.just(True),
        "since": st.just(day(3)),
    },
)
ANY = st.integers(0, 99)


class Nights(RuleBasedStateMachine):
    def __init__(self, folder, kills):
        super().__init__()
        self.folder, self.kills, self.seeds = folder, kills, count(100)
        self.archive = {}  # day -> the rows that the results must hold
        self.whole = []  # the days that the input has whole, the oldest first
        self.expired = []

    @initialize(kind=st.sampled_from(LOGS))
    def first_night(self, kind):
        self.log = kind(self.folder)
        for _ in range(5):
            self.add_day()
        self.night(is_busy=False, kill=0)

    def add_day(self):
        rows = logged(len(self.whole + self.expired))
        self.log.add(rows)
        self.archive[rows.day[0]] = rows
        self.whole.append(rows.day[0])

    def expire(self, name):
        self.whole.remove(name)
        self.expired.append(name)

    def night(self, is_busy, kill, **options):
        """In a busy one, a new day comes as well."""
        while is_busy or len(self.whole) < 4:
            is_busy = self.add_day()
        if kill and self.kills:
            self.kills -= 1
            flags = [
                "--input",
                self.log.path,
                "--output",
                self.log.output,
                "--period",
                "day",
                "--keep-runs",
                1,
            ]
            flags += ["--engine", "local", *(["--forget", options["forget"]] if "forget" in options else [])]
            killed = run(sys.executable, ROOT / "tests/support/dying.py", "step", kill, "evaluate", *flags)
            assert killed.returncode in (-signal.SIGKILL, 0), killed.stderr
        result, rows = self.log.run(**options), pd.concat(self.archive.values())
        assert_holds(result, rows := rows[rows.day >= options.get("since", "")])
        threshold = 0.3 if options.get("threshold") == 0.3 else 0.5
        found = {row["threshold"]: row["tp"] for row in rows_of(result, "confusion")}
        assert found[threshold] == rows.label[rows.score >= threshold].sum()
        if "since" in options:  # what no run has read cannot be kept
            self.night(is_busy=False, kill=0)

    @rule(night=NIGHT, days=st.integers(1, 2), minute=st.sampled_from([0, 20, 50]))
    def retention(self, night, days, minute):
        first = self.whole[days]
        self.log.delete(f"day < '{first}' or (day == '{first}' and minute < {minute})")
        for name in self.whole[: days + bool(minute)]:
            self.expire(name)
        self.night(**night)

    @rule(night=NIGHT)
    def lose_a_day_in_the_middle(self, night):
        self.log.delete(f"day == '{self.whole[2]}'")
        self.expire(self.whole[2])
        self.night(**night)

    @precondition(lambda self: self.archive.keys() & self.expired)
    @rule(night=NIGHT, which=ANY, action=st.sampled_from(["late rows", "restore", "forget"]))
    def touch_an_expired_day(self, night, which, action):
        names = sorted(self.archive.keys() & self.expired)
        name = names[which % len(names)]
        rows = logged(0, 3 if action == "late rows" else 100, next(self.seeds)).assign(day=name)
        self.log.delete(f"day == '{name}'")
        if action == "forget":
            del self.archive[name]
            return self.night(**night, forget=name)
        self.log.add(rows)
        if action == "restore":
            self.archive[name] = rows
            self.expired.remove(name)
            self.whole = sorted([*self.whole, name])
        return self.night(**night)

    @rule(night=NIGHT, is_rescored=st.booleans())
    def move_everything(self, night, is_rescored):
        rows = self.log.read()
        self.log.reorganise(rows := rows.assign(score=1 - rows.score) if is_rescored else rows)
        self.archive |= {name: rows[rows.day == name] for name in self.whole}
        self.night(**night)

    @rule(night=NIGHT)
    def rewrite_a_day_with_fewer_rows(self, night):
        name = self.whole[-2]
        rows = self.archive[name]
        self.archive[name] = rows[rows.minute != rows.minute.max()].assign(score=lambda its: its.other)
        self.log.replace(f"day == '{name}'", self.archive[name])
        self.night(**night)

    @rule(night=NIGHT, user=st.integers(0, USERS - 1))
    def delete_a_user(self, night, user):
        if all((self.archive[name].user == user).any() for name in self.whole):
            self.log.delete(f"user == {user}")
            self.archive |= {name: self.archive[name].query(f"user != {user}") for name in self.whole}
        # With only the oldest day out of range, it alone would shrink in the next run, as by retention.
        self.night(**{name: value for name, value in night.items() if name != "since"})

    @rule(night=NIGHT)
    def half_write_the_input(self, night):
        rows = self.log.read()
        self.log.reorganise(rows[rows.minute % 2 == 0])
        self.log.run()
        self.log.reorganise(rows[rows.day > self.whole[0]])
        self.expire(self.whole[0])
        self.night(**night)

    @rule(night=NIGHT, is_expiring=st.booleans())
    def ask_another_question_for_a_night(self, night, is_expiring):
        if is_expiring:
            self.log.delete(f"day <= '{self.whole[0]}'")
            self.expire(self.whole[0])
        result = self.log.run(where=f"minute <> {next(self.seeds)}")
        assert rows_by(result, "period") == self.log.read().groupby("day").size().to_dict()
        self.night(**night)


@pytest.mark.parametrize(
    ("examples", "kills"),
    [(4, 1), pytest.param(12, 1, marks=pytest.mark.slow), pytest.param(200, 3, marks=pytest.mark.exhaustive)],
    ids=["short", "medium", "long"],
)
def test_the_results_hold_the_archive(tmp_path_factory, examples, kills):
    run_state_machine_as_test(
        lambda: Nights(tmp_path_factory.mktemp("nights"), kills),
        settings=settings(seeded(examples), stateful_step_count=12, phases=[Phase.generate]),
    )
