"""Any sequence of changes and runs, against a plain model of the rule in docs/nightly.md."""

import shutil
import signal
import sys
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

import pyarrow as pa
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    precondition,
    rule,
    run_state_machine_as_test,
)
from sklearn.metrics import brier_score_loss

import binmetrics_spark as bm
from tests.counts.strategies import seeded
from tests.support.files import ROOT, predictions, rows_by, run_of, write
from tests.support.processes import run

DAYS = [f"2026-01-0{number}" for number in range(1, 4)]
ANY_DAY = st.sampled_from(DAYS)
SIZES = st.lists(st.integers(10, 20), min_size=2, max_size=3)
SINCE = st.none() | ANY_DAY
# It never changes, so that no range is empty.
LAST_DAY = "2026-01-09"


@dataclass
class Day:
    folder: Path
    files: dict[str, pa.Table] = field(default_factory=dict)  # as they are now
    counted: list[pa.Table] = field(default_factory=list)  # what the results must hold
    is_rewritten: bool = False  # since it was counted
    is_only_copy: bool = False  # a run has found some of the counted rows gone
    has_moved: bool = False  # since it was counted

    def count(self, is_in_range):
        now = list(self.files.values())
        if now and is_in_range and self.is_rewritten:
            has_no_fewer_rows = sum(map(len, now)) >= sum(map(len, self.counted))
            self.counted = now if has_no_fewer_rows or not self.is_only_copy else self.counted
        if is_in_range or not now:
            self.is_only_copy = now != self.counted
        if now and is_in_range:
            self.has_moved = self.is_rewritten = False


class Nights(RuleBasedStateMachine):
    def __init__(self, folder, kills):
        super().__init__()
        self.input, self.output, self.kills = folder / "in", folder / "out", kills
        self.numbers = count()
        self.days = {day: Day(self.input / f"v0/day={day}") for day in (*DAYS, LAST_DAY)}

    @initialize(sizes=SIZES)
    def first_night(self, sizes):
        for day in (*DAYS[:2], LAST_DAY):
            self.add_or_rewrite(day, sizes, new_names=False)
        self.evaluate(None, full=False, exact=False)

    @rule(day=ANY_DAY, sizes=SIZES, new_names=st.booleans())
    def add_or_rewrite(self, day, sizes, new_names):
        self.expire(day)
        for part, size in enumerate(sizes):
            seed = next(self.numbers)
            name, rows = f"part-{seed if new_names else part}.parquet", predictions(size, seed)
            write(self.days[day].folder / name, rows)
            self.days[day].files[name] = rows
        self.days[day].is_rewritten = True

    @rule(day=ANY_DAY, respell=st.booleans(), by_copying=st.booleans())
    def rename(self, day, respell, by_copying):
        found = self.days[day]
        if found.files:
            new = self.input / f"v{next(self.numbers)}/day={day.replace('-', '') if respell else day}"
            if by_copying:
                shutil.copytree(found.folder, new, copy_function=shutil.copyfile)
                shutil.rmtree(found.folder)
            else:
                new.parent.mkdir()
                found.folder.rename(new)
            found.folder, found.has_moved = new, True

    @rule(day=ANY_DAY)
    def half_delete(self, day):
        if files := self.days[day].files:
            (self.days[day].folder / min(files)).unlink()
            del files[min(files)]

    @rule(day=ANY_DAY)
    def expire(self, day):
        shutil.rmtree(self.days[day].folder, ignore_errors=True)
        self.days[day].files = {}

    @rule(since=SINCE, full=st.booleans(), exact=st.booleans())
    def evaluate(self, since, full, exact):
        options = {"period": "day", "since": since, "full": full, "exact": exact, "keep_runs": 1}
        try:
            bm.evaluate(self.input, output=self.output, keep_expired=True, **options)
        except bm.OutputError as refusal:
            # Only a day that was both moved and changed may be in doubt. The user then keeps the new folder.
            doubtful = [
                day
                for day, found in self.days.items()
                if found.has_moved and found.files and list(found.files.values()) != found.counted
            ]
            if not (doubtful and "may hold the same rows" in str(refusal)):
                raise
            bm.evaluate(self.input, output=self.output, keep_expired=True, forget=doubtful, **options)
            for day in doubtful:
                self.days[day].counted, self.days[day].is_rewritten = [], True
        self.check(since)

    @precondition(lambda self: self.kills)
    @rule(step=st.integers(1, 60), since=SINCE)
    def kill(self, step, since):
        self.kills -= 1
        flags = [
            "--period",
            "day",
            "--keep-expired",
            "--keep-runs",
            1,
            *(["--since", since] if since else []),
        ]
        before = run_of(bm.load(self.output))["run_id"]
        command = ["evaluate", "--input", self.input, "--output", self.output, "--engine", "local", *flags]
        killed = run(sys.executable, ROOT / "tests/support/dying.py", "step", step, *command)
        assert killed.returncode in (-signal.SIGKILL, 0, 2), killed.stderr
        if run_of(bm.load(self.output))["run_id"] != before:
            self.check(since)

    def check(self, since):
        for day, found in self.days.items():
            found.count(is_in_range=day >= (since or ""))
        expected = {
            day: pa.concat_tables(found.counted)
            for day, found in self.days.items()
            if found.counted and day >= (since or "")
        }
        result = bm.load(self.output)
        assert rows_by(result, "period") == {day: len(rows) for day, rows in expected.items()}
        rows = pa.concat_tables(expected.values())  # the same rows, and not just as many
        assert result.value("brier") == pytest.approx(brier_score_loss(rows["label"], rows["score"]))

    def teardown(self):
        if self.output.exists() and not sys.exc_info()[0]:
            self.evaluate(None, full=False, exact=False)


@pytest.mark.parametrize(
    ("examples", "kills"),
    [(40, 1), pytest.param(400, 2, marks=pytest.mark.exhaustive)],
    ids=["short", "long"],
)
def test_history_is_what_was_ever_there(tmp_path_factory, examples, kills):
    run_state_machine_as_test(
        lambda: Nights(tmp_path_factory.mktemp("nights"), kills),
        settings=settings(seeded(examples), stateful_step_count=25),
    )
