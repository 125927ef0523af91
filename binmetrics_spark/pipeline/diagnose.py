"""Where each model is weak: search one half of the rows, and confirm on the other."""

from collections.abc import Mapping

from binmetrics_spark.counts.arrays import Floats
from binmetrics_spark.counts.groups import ALL
from binmetrics_spark.counts.histogram import Histograms
from binmetrics_spark.counts.periods import Calendar
from binmetrics_spark.counts.state import Counts
from binmetrics_spark.diagnosis.confirmation import Spot, confirm, has_enough_units
from binmetrics_spark.diagnosis.features import Feature
from binmetrics_spark.diagnosis.rows import weak_spots_table
from binmetrics_spark.diagnosis.scans import Scans
from binmetrics_spark.diagnosis.search import Candidate, Reference, shortlist, tables_of
from binmetrics_spark.engine.dataset import Collect
from binmetrics_spark.errors import InputError, counted, quoted, some, warn
from binmetrics_spark.metrics.recalibration import Outcomes
from binmetrics_spark.pipeline.counting import count_input
from binmetrics_spark.pipeline.merging import merge_groups
from binmetrics_spark.pipeline.review import label_coverage, review
from binmetrics_spark.pipeline.transaction import Run, Transaction
from binmetrics_spark.plan import Plan, Searching
from binmetrics_spark.sources.source import Source
from binmetrics_spark.spelling import percent
from binmetrics_spark.store.ledger import Ledger


def diagnose(run: Transaction, source: Source) -> Run:
    plan, engine = source.plan, run.engine
    with source.reading():
        ledger, of_scan = count_input(run, source, plan.without("feature", "unit"))
        summary, _, of_review = review(run, source, ledger)
        _warn_of_missing_labels(ledger, summary.calendar, plan)
        references = _references(run, ledger, summary.calendar, plan)
        scans = Scans(
            engine, source, frozenset(summary.calendar), compiles="numba" in (of_scan["kernel"] or "")
        )
        features = scans.features()
        spots = _worst(_confirmed(scans, _search(scans, references, features), features), plan.searching)
        if spots:
            run.write_rows([weak_spots_table(spots, scans.counts(spots, features), features, plan)])
    return run.commit(plan, files_rescanned=ledger.files, **of_scan, **of_review)


def _references(
    run: Transaction, ledger: Ledger, calendar: Calendar, plan: Plan
) -> dict[str, list[Reference]]:
    """Of the models that can be searched."""
    in_total = {base: [(ALL, ALL)] for base in calendar}
    totals = merge_groups(
        run.engine, ledger, in_total, plan, lambda merged: (Collect(ALL, part) for part in merged)
    )
    counts = Counts.concat(run.engine.run(totals, "merging the counts").collected[ALL])
    references, unsearched = {}, []
    for row, group in sorted(enumerate(counts.keys), key=lambda pair: pair[1]):
        bins = counts.labelled.group(row)
        if not (bins.sum("positives").any() and bins.sum("negatives").any()):
            unsearched.append(group.model)
        elif bins.low[0] < 0 or bins.high[-1] > 1:
            raise InputError(
                "`diagnose` needs probabilities, to compare them with what happened. The scores of "
                f"{quoted(group.model)} run from {bins.low[0]:.4g} to {bins.high[-1]:.4g}. Convert them to "
                "the range 0 to 1"
            )
        else:
            references[group.model] = Reference.all_of(group.model, Outcomes.of_histogram(bins))
            _warn_of_certainty(group.model, bins)
    if not references:
        raise InputError("`diagnose` needs labelled rows of both classes")
    for model in unsearched:
        warn("%s was not searched: it needs labelled rows of both classes", quoted(model))
    return references


def _warn_of_missing_labels(ledger: Ledger, calendar: Calendar, plan: Plan) -> None:
    """A period that has no label yet does no harm."""
    rows, labelled = label_coverage(ledger, calendar)
    if waiting := sorted(
        period for period in rows if 0 < labelled[period] < plan.measuring.min_label_coverage * rows[period]
    ):
        share = sum(labelled[period] for period in waiting) / sum(rows[period] for period in waiting)
        whose = f" of {some(waiting, 3)}" if plan.timing.period else ""
        advice = "Leave those periods out with `until`." if plan.timing.period else "Wait for the labels."
        warn(
            f"Weak spots may be false, because {percent(1 - share)} of the rows{whose} have no label yet. "
            + advice
        )


def _warn_of_certainty(model: str, bins: Histograms) -> None:
    """As random forests and single trees have it."""
    wrong = bins.sum("positives") @ (bins.high == 0) + bins.sum("negatives") @ (bins.low == 1)
    if wrong:
        warn(
            "%s gives some positives a score of exactly 0, or some negatives 1. Log loss punishes those so "
            "hard that they may hide its other weak spots. To look past them, leave those scores out with "
            "--where",
            quoted(model),
        )


def _search(
    scans: Scans, references: Mapping[str, list[Reference]], features: Mapping[str, Feature]
) -> dict[str, list[Candidate]]:
    names = [name for name in scans.source.plan.searching.feature_columns if features[name].values]
    for name in sorted(features.keys() - {*names}):
        warn(
            "the `feature` %s is NULL in every row, so there is nothing to search in it. Check the column",
            quoted(name),
        )
    tables = tables_of((reference for own in references.values() for reference in own), names)
    found = scans.candidates(tables, features) if tables else []
    return {
        model: shortlist((candidate for candidate in found if candidate.model == model), len(tables))
        for model in references
    }


def _confirmed(
    scans: Scans, candidates: Mapping[str, list[Candidate]], features: Mapping[str, Feature]
) -> dict[str, list[Spot]]:
    plan, tests = scans.source.plan, sum(len(of_model) + 1 for of_model in candidates.values())
    parts = scans.parts(candidates, features)
    _require_units(parts, plan)
    found = {
        model: confirm(of_model, parts[model], tests, plan, False) for model, of_model in candidates.items()
    }
    if again := {model: confirmed.again for model, confirmed in found.items() if confirmed.again}:
        parts = scans.parts(again, features)
        found |= {
            model: confirm(of_model, parts[model], tests, plan, True) for model, of_model in again.items()
        }
    return {model: confirmed.spots for model, confirmed in found.items()}


def _require_units(parts: Mapping[str, list[Floats]], plan: Plan) -> None:
    lacking = [model for model, of_model in parts.items() if not has_enough_units(of_model)]
    problem = f"column {quoted(plan.heads.unit or '')} has too few values, or a few have most of the rows"
    if len(lacking) == len(parts):
        raise InputError(f"no weak spot could be confirmed: {problem}. Leave the largest out with --where")
    for model in lacking:
        warn("no weak spot of %s could be confirmed: %s", quoted(model), problem)


def _worst(spots: Mapping[str, list[Spot]], searching: Searching) -> dict[str, list[Spot]]:
    for model, of_model in spots.items():
        if (more := len(of_model) - searching.max_spots) > 0:
            warn("%s has %s. To list them, raise --max-spots", quoted(model), counted(more, "more weak spot"))
    return {
        model: sorted(of_model, key=lambda spot: -spot.own.saving.total)[: searching.max_spots]
        for model, of_model in spots.items()
        if of_model
    }
