"""A stretch of time is known by a fingerprint of all that it is made from.

Whatever a fingerprint leaves out could outlive a change. So it takes in the code, and every setting that is
not known to be harmless.
"""

import hashlib
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from functools import cache
from importlib.resources import files

from binmetrics_spark.counts.groups import ALL
from binmetrics_spark.counts.periods import short_windows
from binmetrics_spark.counts.scan_stats import InputSummary
from binmetrics_spark.counts.stretches import Period
from binmetrics_spark.settings import FIELDS, Settings
from binmetrics_spark.store.manifest import Manifest
from binmetrics_spark.version import VERSION

# These choose rows and periods, which a fingerprint has anyway, or they reach no group's figures.
_HARMLESS = {
    *("input", "table", "labels", "labels_table", "as_of", "grain", "since", "until"),
    *("full", "keep_expired", "forget", "not_renamed"),
    *("output", "engine", "reader", "probe_megabytes", "keep_runs", "database", "check", "accept"),
    *("reopen", "mlflow_experiment"),
}
_CODE = ("counts", "metrics", "tables", "drift", "exact", "pipeline")


class Fingerprints:
    """A recount gives a partition's chunks new names, so those stand for its rows."""

    def __init__(
        self, manifest: Manifest, summary: InputSummary, settings: Settings, more: object = None
    ) -> None:
        self._calendar, self._sources = summary.calendar, defaultdict(list)
        for name, found in sorted(manifest.partitions.items()):
            source = digest(name, found.expired, sorted(found.chunks))
            for base in found.periods:
                self._sources[base].append(source)
        chosen = [(name, getattr(settings, name)) for name in FIELDS if name not in _HARMLESS]
        self._shared = digest(_code(), chosen, summary.is_binary, more)

    def of(self, base_periods: Iterable[str], more: object) -> str:
        return digest(self._shared, [(base, self._sources[base]) for base in sorted(base_periods)], more)

    def by_name(
        self, stretches: Mapping[Period, str], open_periods: Collection[Period] = ()
    ) -> dict[str, str]:
        """Of each stretch's groups. The total has none, since it is always made afresh."""
        bases, periods, short = defaultdict(set), defaultdict(list), short_windows(self._calendar)
        for base, its in self._calendar.items():
            for period in stretches.keys() & its:
                bases[stretches[period]].add(base)
        for period, name in sorted(stretches.items()):
            periods[name].append((period, period in open_periods, short.get(period)))
        return {name: self.of(bases[name], (name, periods[name])) for name in sorted(bases.keys() - {ALL})}


@cache
def _code() -> str:
    """A release that corrects a metric must not take over the wrong values."""
    package = files("binmetrics_spark")
    sources = {f"{name}/{file.name}": file for name in _CODE for file in (package / name).iterdir()}
    return digest(
        VERSION,
        *(
            hashlib.sha256(sources[name].read_bytes()).digest()
            for name in sorted(sources)
            if name.endswith(".py")
        ),
    )


def digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:32]
