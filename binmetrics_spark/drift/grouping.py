"""Stage three, on the driver: episodes that belong together become one incident, which keeps its id."""

import hashlib
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import count
from typing import NamedTuple

from binmetrics_spark.counts.groups import ALL
from binmetrics_spark.counts.periods import AS_IS, period_order
from binmetrics_spark.drift.baselines import least_history
from binmetrics_spark.drift.context import Context, by_detector, detector_key, scope_of
from binmetrics_spark.drift.episodes import Episode
from binmetrics_spark.drift.incidents import Incident, explains, kind_of, mixtures, precedence, share_rows
from binmetrics_spark.drift.timeline import span_of
from binmetrics_spark.drift.wording import Reason

_VAGUE_DAYS, _DAYS_TO_REOPEN = 7, 3
# The start of a further step may move by so much as labels arrive.
_DAYS_OF_ONE_STEP = 3
# A value is back when it is within this part of its change from where it was.
_NEARLY_BACK = 0.25


class _Start(NamedTuple):
    """When and where an incident began."""

    start: float
    end: float
    segment: str
    incident: Incident

    def takes(self, episode: Episode, at_once: bool) -> bool:
        """Accepting a shift of the scores does not accept what their labels turn out to say."""
        if self.incident.is_accepted:
            return explains(self.incident.lead, episode._replace(is_sudden=False))
        is_alike = (episode.signal, episode.is_rise) in self.incident.kinds
        return share_rows(self.segment, episode.segment) or (is_alike and at_once)


@dataclass(frozen=True)
class Grouping:
    context: Context

    def incidents(self, episodes: Iterable[Episode], earlier: Sequence[Incident]) -> list[Incident]:
        by_scope: dict[str, tuple[list[Episode], list[Incident]]] = defaultdict(lambda: ([], []))
        for episode in episodes:
            by_scope[scope_of(episode.model, self.context.heads)][0].append(episode)
        for incident in earlier:
            by_scope[scope_of(incident.lead.model, self.context.heads)][1].append(incident)
        taken = {incident.id for incident in earlier}
        return [found for scope in sorted(by_scope) for found in self._of_scope(*by_scope[scope], taken)]

    def _of_scope(
        self, episodes: list[Episode], earlier: Sequence[Incident], taken: set[str]
    ) -> list[Incident]:
        """Episodes stay with the incidents that had them, so that no regrouping reads as news."""
        continued, rest = self._continued(sorted(self._marked(episodes), key=precedence), earlier)
        shown = {incident.id for incident in continued}
        # Kept, so that it has the same id if it shows again.
        gone = [
            self._gone(old, rest)
            for old in earlier
            if old.id not in shown and (old.is_open or not self._is_before_range(old))
        ]
        found = self._by_cause(continued, self._by_start(continued, rest))
        _hand_over(found)
        closed = {incident.id for incident in earlier if not incident.is_open}
        for incident in found:
            incident.id = incident.id or next(id for id in _ids(incident.lead) if id not in taken)
            incident.is_open = not incident.is_accepted and self._goes_on(incident, incident.id in closed)
            if incident.is_open and not incident.lead.is_open:
                incident.lead = Incident([episode for episode in incident.episodes if episode.is_open]).lead
            incident.worse_since = self._worse_since(incident)
            taken.add(incident.id)
        return [*found, *gone]

    def knowing(self, earlier: Sequence[Incident]) -> Context:
        """For the tasks. A level is the usual one if it was accepted, or the range has nothing else left."""
        known, accepted = list[Episode](), list[Episode]()
        for incident in earlier:
            lead = incident.lead
            # Accepting an outage silences it. It is no level to compare with.
            is_usual = not _is_outage(lead) and (incident.is_accepted or not self._has_baseline(lead))
            for episode in incident.episodes:
                if episode.returned:
                    accepted.append(episode._replace(first=episode.returned, last=episode.returned))
                else:
                    (accepted if is_usual and episode.is_open else known).append(episode)
        heads = self.context.heads
        return replace(self.context, known=by_detector(known, heads), accepted=by_detector(accepted, heads))

    def span(self, grain: str, period: str) -> tuple[float, float]:
        """Periods that are no dates go by their place."""
        if grain != AS_IS:
            return span_of(grain, period)
        place = self.context.timelines[grain].place(period) if grain in self.context.timelines else -1
        return place, place + 1

    def extent(self, episode: Episode, last: str | None = None) -> tuple[float, float]:
        return self.span(episode.grain, episode.first)[0], self.span(episode.grain, last or episode.last)[1]

    def _onset(self, episode: Episode) -> tuple[float, float]:
        return self.extent(episode, episode.detected)

    def _reach(self, cause: Episode) -> tuple[float, float]:
        """A stall robs all the periods that wait for labels, and the start of a gradual change is vague."""
        start, end = self.extent(cause)
        if cause.note == Reason.STALLED.name:
            return -float("inf"), end
        return start - _VAGUE_DAYS * (not cause.is_sudden), end

    def _is_before_range(self, incident: Incident) -> bool:
        timeline = next(iter(self.context.timelines.values()))
        return self.extent(incident.lead)[1] <= self.span(timeline.grain, timeline.periods[0])[0]

    def _has_baseline(self, episode: Episode) -> bool:
        timeline = self.context.timelines.get(episode.grain)
        if not timeline or timeline.in_reference is not None:
            return True
        least = max(
            least_history(self.context.monitoring) * timeline.phases,
            episode.history * episode.outlasts_baseline,
        )
        return timeline.place(episode.first) >= least

    def _marked(self, episodes: list[Episode]) -> list[Episode]:
        """With what only the driver knows of each."""
        by_kind, mixed = defaultdict(list), set[Episode]()
        for episode in episodes:
            by_kind[kind_of(episode)].append((*self._onset(episode), episode))
        for total in (episode for episode in episodes if episode.segment == ALL):
            start, end = self._onset(total)
            alike = [e for first, last, e in by_kind[kind_of(total)] if first <= end and start <= last]
            mixed.update(mixtures(total, alike))

        def history(episode: Episode) -> int:
            timeline = self.context.timelines[episode.grain]
            return min(
                timeline.place(episode.first), self.context.monitoring.baseline_periods * timeline.phases
            )

        return [
            episode._replace(
                head=self.context.heads.named(episode.model).head,
                is_mixed=episode in mixed,
                history=history(episode),
            )
            for episode in episodes
        ]

    def _gone(self, old: Incident, rest: list[Episode]) -> Incident:
        """Of one that the tests no longer find. If that is for want of its baseline, it goes on.

        Its level is then the tests' usual one, so its end shows as a change the other way. Those episodes are
        taken out of `rest`.
        """
        episodes = [episode._replace(outlasts_baseline=True) for episode in old.episodes]
        lead, heads = old.lead._replace(outlasts_baseline=True), self.context.heads
        if not old.is_open or _is_outage(lead) or self._has_baseline(lead):
            return replace(old, is_gone=True, is_open=False)
        members = {detector_key(e, e.signal, heads): e for e in episodes if e.is_open}
        # A shift of the scores has no direction, so another signal must show the way back.
        signed = (
            lead
            if lead.signal != "score_psi"
            else min((e for e in episodes if e.signal != "score_psi"), key=precedence, default=None)
        )
        later = [(e, members[key]) for e in rest if (key := detector_key(e, e.signal, heads)) in members]
        back = next((e for e, member in later if member == signed and _left(member, e) <= _NEARLY_BACK), None)
        for episode, member in later:
            is_unsigned = back and episode.signal == "score_psi"
            if is_unsigned or (episode.is_rise != member.is_rise and _left(member, episode) >= -_NEARLY_BACK):
                rest.remove(episode)
        if back:
            episodes = [self._ended(episode, back) if episode.is_open else episode for episode in episodes]
        return replace(old, episodes=episodes, is_open=not back)

    def _ended(self, episode: Episode, back: Episode) -> Episode:
        start, periods = self.extent(back)[0], self.context.timelines[episode.grain].periods
        at = min(
            bisect_right(periods, start, key=lambda period: self.span(episode.grain, period)[1]),
            len(periods) - 1,
        )
        return episode._replace(is_open=False, last=periods[max(at - 1, 0)], returned=periods[at])

    def _worse_since(self, incident: Incident) -> str | None:
        grain, known = incident.lead.grain, incident.worse_since
        steps = (e.worse_since for e in incident.episodes if e.worse_since and e.grain == grain)
        latest = max(steps, key=period_order, default=None)
        if latest and known and self.span(grain, latest)[0] <= self.span(grain, known)[0] + _DAYS_OF_ONE_STEP:
            return known
        return latest or known

    def _continued(
        self, episodes: Sequence[Episode], earlier: Sequence[Incident]
    ) -> tuple[list[Incident], list[Episode]]:
        """The earlier incidents with what they have now, and the episodes that none of them had."""
        heads, members = self.context.heads, defaultdict(list)
        for incident in earlier:
            for episode in incident.episodes:
                key = detector_key(episode, episode.signal, heads)
                members[key, episode.is_rise].append((episode, incident))
        now = {
            old.id: Incident([*old.episodes], old.id, True, alerts=old.alerts, worse_since=old.worse_since)
            if old.is_accepted
            else Incident([], old.id, worse_since=old.worse_since)
            for old in earlier
        }
        rest = []
        for episode in episodes:
            start, end = self.extent(episode)
            owners = [
                old
                for member, old in members[detector_key(episode, episode.signal, heads), episode.is_rise]
                if start < self.extent(member)[1] and self.extent(member)[0] < end
            ]
            if not owners:
                rest.append(episode)
            elif not (owner := max(owners, key=lambda old: old.is_open)).is_accepted:
                now[owner.id].add([episode])
        return [incident for incident in now.values() if incident.episodes], rest

    def _by_start(self, continued: list[Incident], episodes: Sequence[Episode]) -> list[Incident]:
        """Episodes that begin together, in shared rows or in the same signal. Returns the new groups."""
        groups = [
            _Start(*self._onset(incident.lead), incident.lead.segment, incident) for incident in continued
        ]
        for episode in episodes:
            start, end = self._onset(episode)
            together = (
                at
                for at, group in enumerate(groups)
                if start <= group.end and group.start <= end
                if group.takes(episode, at_once=start < group.end and group.start < end)
            )
            if (at := next(together, None)) is None:
                groups.append(_Start(start, end, episode.segment, Incident([episode])))
                continue
            groups[at].incident.add([episode])
            if episode.segment == ALL:
                groups[at] = groups[at]._replace(segment=groups[at].incident.lead.segment)
        return [group.incident for group in groups[len(continued) :]]

    def _by_cause(self, continued: list[Incident], new: list[Incident]) -> list[Incident]:
        """A weak effect is found late. It joins an incident only if that explains all of it."""
        causes = [(self._reach(incident.lead), incident) for incident in continued]
        for group in sorted(new, key=lambda group: (*precedence(group.lead)[:2], -group.lead.strength)):
            start, end = self._onset(group.lead)
            explaining = (
                incident
                for (cause_start, cause_end), incident in causes
                if cause_start < end
                and (start <= cause_end or (incident.lead.is_open and not incident.is_accepted))
                if all(explains(incident.lead, episode) for episode in group.episodes)
            )
            if incident := next(explaining, None):
                incident.add(group.episodes)
            else:
                causes.append((self._reach(group.lead), group))
        return [incident for _, incident in causes]

    def _goes_on(self, incident: Incident, was_closed: bool) -> bool:
        """Late labels and long periods show an incident after it has ended. That does not open it again."""
        ends = [
            self.extent(episode)[1] for episode in incident.episodes if was_closed and not episode.is_open
        ]
        ended = max(ends, default=-float("inf")) + _DAYS_TO_REOPEN
        for episode in (incident.lead, *sorted(incident.episodes, key=lambda episode: -episode.strength)):
            if not episode.is_open:
                ended = max(ended, self.extent(episode)[1])
            elif self.span(episode.grain, episode.last)[0] >= ended:
                return True
        return False


def _is_outage(lead: Episode) -> bool:
    return lead.note == Reason.STALLED.name or (lead.segment == ALL and lead.has_no_rows)


def _left(old: Episode, later: Episode) -> float:
    """The part of an episode's change that is left at a later one's value."""
    if later.value is None or old.value is None or old.expected is None or old.value == old.expected:
        return 1.0
    return (later.value - old.expected) / (old.value - old.expected)


def _hand_over(incidents: Sequence[Incident]) -> None:
    """The total stays away from its level after one country has recovered, if another has not."""
    going_on = [incident for incident in incidents if incident.lead.is_open and not incident.is_accepted]
    for ended in (incident for incident in incidents if not (incident.lead.is_open or incident.is_accepted)):
        for episode in [episode for episode in ended.episodes if episode.is_open]:
            gradual = episode._replace(is_sudden=False)
            if heir := next((incident for incident in going_on if explains(incident.lead, gradual)), None):
                ended.episodes.remove(episode)
                heir.episodes.append(episode)


def _ids(lead: Episode) -> Iterator[str]:
    for attempt in count():
        yield "inc-" + hashlib.sha256(repr((*lead[:5], attempt)).encode()).hexdigest()[:8]
