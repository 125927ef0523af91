"""Stage three, on the driver: episodes that belong together become one incident, which keeps its id."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count

from binmetrics_spark.counts.groups import ALL, segment_values
from binmetrics_spark.counts.periods import AS_IS
from binmetrics_spark.drift.episodes import Episode
from binmetrics_spark.drift.timeline import span_of
from binmetrics_spark.drift.watch import OF_THE_DATA, Watch, chart_key
from binmetrics_spark.drift.wording import Message

# Causes before their effects. A period without rows comes before them all.
SIGNALS = (
    "label_coverage",
    "positive_rate",
    "roc_auc",
    "score_psi",
    "recall",
    "predicted_positive_rate",
    "precision",
    "calibration_ratio",
    "rows",
)
# These move with the positive rate, and the same way, although the model is as good as it was.
_FOLLOW_THE_RATE = ("predicted_positive_rate", "precision", "calibration_ratio")
# An effect may be this many times its cause. The root of PSI is a few times the change of the rate.
_MOST_OF_ITS_CAUSE, _SHIFT_PER_RATE = 1.5, 4
# A segment is named if it has this part of the total's change, and has changed this many times more.
_MOST_OF_THE_TOTAL, _STANDS_OUT = 0.6, 1.1


@dataclass
class Incident:
    episodes: list[Episode]
    id: str = ""
    is_accepted: bool = False
    is_gone: bool = False  # the counts no longer show it, and its episodes are those of an earlier run
    alerts: int = 0
    is_open: bool = False
    kinds: set[tuple[str, bool]] = field(default_factory=set)  # (signal, is_rise)

    def __post_init__(self) -> None:
        self.kinds |= {(episode.signal, episode.is_rise) for episode in self.episodes}

    def add(self, episodes: Sequence[Episode]) -> None:
        self.episodes += episodes
        self.kinds |= {(episode.signal, episode.is_rise) for episode in episodes}
        vars(self).pop("lead", None)

    @cached_property
    def lead(self) -> Episode:
        """Of the first signal: the segment that is behind the total's change, or else the total."""
        first = min(self.episodes, key=_precedence)
        alike = [episode for episode in self.episodes if _kind(episode) == _kind(first)]
        if first.segment != ALL:
            return first
        parts = [episode for episode in alike if episode.segment != ALL]
        largest = defaultdict[tuple[str, ...], float](float)
        for episode in parts:
            largest[_slicing(episode)] = max(largest[_slicing(episode)], abs(episode.change))
        peers = Counter(_slicing(e) for e in parts if abs(e.change) >= largest[_slicing(e)] / 2)
        behind = [
            episode
            for episode in parts
            if abs(episode.excess) >= _MOST_OF_THE_TOTAL * abs(first.excess)
            and abs(episode.change) >= _STANDS_OUT * abs(first.change)
            and (peers[_slicing(episode)], largest[_slicing(episode)]) == (1, abs(episode.change))
        ]
        return max(behind, key=lambda episode: (abs(episode.change), episode.segment), default=first)


def _precedence(episode: Episode) -> tuple[int, int, bool, float, tuple[str, ...]]:
    signal = -1 if (episode.signal, episode.value) == ("rows", 0) else SIGNALS.index(episode.signal)
    grain = {"day": 0, "hour": 1}.get(episode.grain, 2)
    return signal, grain, episode.segment != ALL, -round(episode.strength, 6), episode[:5]


def _kind(episode: Episode) -> tuple[str, str, str, bool]:
    return "" if episode.signal == "rows" else episode.model, episode.grain, episode.signal, episode.is_rise


def _slicing(episode: Episode) -> tuple[str, ...]:
    return tuple(segment_values(episode.segment))


def share_rows(one: str, other: str) -> bool:
    """Whether two segments can."""
    values = segment_values(one)
    return all(values.get(column, value) == value for column, value in segment_values(other).items())


@dataclass(frozen=True)
class Grouping:
    watch: Watch

    def incidents(self, episodes: Iterable[Episode], earlier: Sequence[Incident]) -> list[Incident]:
        """Episodes stay with the incidents that had them, so that no regrouping reads as news."""
        continued, rest = self._continued(sorted(episodes, key=_precedence), earlier)
        found = self._by_cause(continued, self._by_start(continued, rest))
        taken, shown = {incident.id for incident in earlier}, {incident.id for incident in continued}
        for incident in found:
            incident.id = incident.id or next(id for id in _ids(incident.lead) if id not in taken)
            incident.is_open = not incident.is_accepted and self._goes_on(incident)
            taken.add(incident.id)
        # Kept, so that it has the same id if it shows again.
        gone = [
            Incident(old.episodes, old.id, is_gone=True, alerts=old.alerts)
            for old in earlier
            if old.id not in shown and (old.is_open or self._is_in_range(old))
        ]
        return [*found, *gone]

    def span(self, grain: str, period: str) -> tuple[float, float]:
        """Periods that are no dates go by their place."""
        if grain != AS_IS:
            return span_of(grain, period)
        place = self.watch.timelines[grain].place(period) if grain in self.watch.timelines else -1
        return place, place + 1

    def extent(self, episode: Episode, last: str | None = None) -> tuple[float, float]:
        return self.span(episode.grain, episode.first)[0], self.span(episode.grain, last or episode.last)[1]

    def _onset(self, episode: Episode) -> tuple[float, float]:
        return self.extent(episode, episode.detected)

    def _reach(self, cause: Episode) -> tuple[float, float]:
        """Labels that stall are missed by all the periods that were waiting for them."""
        start, end = self.extent(cause)
        return -float("inf") if cause.note == Message.STALLED.name else start, end

    def _is_in_range(self, incident: Incident) -> bool:
        timeline, (start, end) = next(iter(self.watch.timelines.values())), self.extent(incident.lead)
        first, last = (self.span(timeline.grain, timeline.periods[at]) for at in (0, -1))
        return end > first[0] and start < last[1]

    def _continued(
        self, episodes: Sequence[Episode], earlier: Sequence[Incident]
    ) -> tuple[list[Incident], list[Episode]]:
        """The earlier incidents with what they have now, and the episodes that none of them had."""
        settings, members = self.watch.settings, defaultdict(list)
        for incident in earlier:
            for episode in incident.episodes:
                members[chart_key(episode, episode.signal, settings), episode.is_rise].append(
                    (episode, incident)
                )
        now = {
            old.id: Incident([*old.episodes], old.id, True, alerts=old.alerts)
            if old.is_accepted
            else Incident([], old.id)
            for old in earlier
            if not old.is_accepted or self._is_in_range(old)
        }
        rest = []
        for episode in episodes:
            start, end = self.extent(episode)
            owners = [
                old
                for member, old in members[chart_key(episode, episode.signal, settings), episode.is_rise]
                if old.id in now and start < self.extent(member)[1] and self.extent(member)[0] < end
            ]
            if not owners:
                rest.append(episode)
            elif not (owner := max(owners, key=lambda old: old.is_open)).is_accepted:
                now[owner.id].add([episode])
        return [incident for incident in now.values() if incident.episodes], rest

    def _by_start(self, continued: list[Incident], episodes: Sequence[Episode]) -> list[Incident]:
        """Episodes that begin together, in shared rows or in the same signal. Returns the new groups."""
        groups = [(self._onset(incident.lead), incident.lead.segment, incident) for incident in continued]
        for episode in episodes:
            start, end = self._onset(episode)
            together = (
                incident
                for (its_start, its_end), segment, incident in groups
                if start <= its_end and its_start <= end
                if (episode.signal, episode.is_rise) in incident.kinds or share_rows(segment, episode.segment)
            )
            if incident := next(together, None):
                incident.add([episode])
            else:
                groups.append(((start, end), episode.segment, Incident([episode])))
        return [incident for _, _, incident in groups[len(continued) :]]

    def _by_cause(self, continued: list[Incident], new: list[Incident]) -> list[Incident]:
        """A weak effect is found late. It joins an incident only if that explains all of it."""
        causes = [(self._reach(incident.lead), incident) for incident in continued]
        for group in sorted(new, key=lambda group: self._reach(group.lead)[0]):
            start, end = self._onset(group.lead)
            explaining = (
                incident
                for (its_start, its_end), incident in causes
                if its_start < end
                and (start <= its_end or (incident.lead.is_open and not incident.is_accepted))
                if all(_explains(incident.lead, episode) for episode in group.episodes)
            )
            if incident := next(explaining, None):
                incident.add(group.episodes)
            else:
                causes.append((self._reach(group.lead), group))
        return [incident for _, incident in causes]

    def _goes_on(self, incident: Incident) -> bool:
        """Late labels and long periods show an incident after it has ended. That does not open it again."""
        ended = -float("inf")
        for episode in (incident.lead, *sorted(incident.episodes, key=lambda episode: -episode.strength)):
            if not episode.is_open:
                ended = max(ended, self.extent(episode)[1])
            elif self.span(episode.grain, episode.last)[0] >= ended:
                return True
        return False


def _explains(cause: Episode, effect: Episode) -> bool:
    is_other_model = cause.model != effect.model and cause.signal not in OF_THE_DATA
    if is_other_model or not share_rows(cause.segment, effect.segment):
        return False
    if cause.note == Message.STALLED.name:
        return effect.signal in ("positive_rate", "precision", "calibration_ratio") and not effect.is_rise
    is_within = abs(effect.change) - 2 * effect.noise <= _MOST_OF_ITS_CAUSE * abs(cause.change)
    if effect.signal == cause.signal or (
        cause.signal == "positive_rate" and effect.signal in _FOLLOW_THE_RATE
    ):
        return is_within and effect.is_rise == cause.is_rise
    if (cause.signal, effect.signal) == ("positive_rate", "score_psi"):
        return (effect.value or 0.0) <= (
            _SHIFT_PER_RATE * ((cause.value or 0.0) - (cause.expected or 0.0))
        ) ** 2
    return is_within and not {cause.signal, effect.signal} & {*OF_THE_DATA}


def _ids(lead: Episode) -> Iterator[str]:
    for attempt in count():
        yield "inc-" + hashlib.sha256(repr((*lead[:5], attempt)).encode()).hexdigest()[:8]
