"""Metrics of finished work: where the time went, requests and tokens."""

from collections import defaultdict
from itertools import chain

from grpo_trace.sinks.exported import rank_labels
from grpo_trace.sinks.metrics.instruments import Instruments, LabelLimit, Labels
from grpo_trace.sinks.metrics.ranks import STATES
from grpo_trace.sinks.spans.attributes import server_attributes
from grpo_trace_model.observation import RankId
from grpo_trace_model.observations import RequestSummary, StepDigest
from grpo_trace_model.phases import BETWEEN_PHASES
from grpo_trace_model.traces import JobStep

MAX_SERVERS = 32
MAX_MARKED_PHASES = 16


class StepMetrics:
    def __init__(self, make: Instruments) -> None:
        self._shared = make.shared
        self._step_duration = make.durations("grpo.step.duration", "A step, over all ranks")
        self._phase_duration = make.durations("grpo.phase.duration", "A rank's time in a phase per step")
        self._own = make.counter("grpo.phase.own", "s", "A rank's own work in a phase")
        self._waited = make.counter("grpo.phase.waited", "s", "A rank's wait for others in a phase")
        # A step can take a second or an hour, so no window suits a rate of those. These say it for any length.
        self._last_step = make.gauge("grpo.step.last", "s", "The last step that no finding cut")
        self._last_own = make.gauge("grpo.phase.last.own", "s", "A rank's own work in a phase in its last step")
        self._last_waited = make.gauge("grpo.phase.last.waited", "s", "A rank's wait in a phase in its last step")
        self._speed = make.gauge("grpo.rollout.speed", "", "Tokens a second in a rank's last rollout")
        self._total = make.gauge("grpo.steps.planned", "{step}", "The steps that the trainer means to take")
        self._memory = make.gauge("grpo.rank.memory.usage", "By", "The rank's host memory at the end of its last step")
        self._tokens = make.counter("grpo.tokens", "{token}", "Tokens generated")
        self._requests = make.counter("grpo.requests", "{request}", "HTTP requests that ended")
        self._errors = make.counter("grpo.request.errors", "{request}", "HTTP requests that failed")
        self._request_time = make.counter("grpo.request.time", "s", "Time that those requests took")
        self._longest = make.gauge("grpo.request.longest", "s", "A rank's slowest request in its last step")
        self._phases = LabelLimit(MAX_MARKED_PHASES)
        self._servers = LabelLimit(MAX_SERVERS)
        self._segments: dict[RankId, list[StepDigest]] = {}
        self._last_phases: dict[RankId, set[str]] = {}

    def step(self, step: JobStep) -> None:
        if step.step is not None and not step.finding:
            self._step_duration.record(step.end - step.start, dict(self._shared))
            self._last_step.set(step.end - step.start)

    def digest(self, digest: StepDigest) -> None:
        rank = rank_labels(digest.rank_id)
        self._add_segment(digest)
        if digest.total_steps:
            self._total.set(digest.total_steps)
        if digest.memory:
            self._memory.set(digest.memory[-1].host << 20, rank)
        self._tokens.add(digest.tokens, rank)
        self._request_sums(digest.rank_id, digest.requests)

    def flush(self) -> None:
        for rank in list(self._segments):
            self._end_step(rank)

    def _add_segment(self, digest: StepDigest) -> None:
        # A long or stalled step comes in segments, which are added up until the rank's next step.
        earlier = self._segments.get(digest.rank_id)
        if earlier and (earlier[0].attempt, earlier[0].step) != (digest.attempt, digest.step):
            self._end_step(digest.rank_id)
        self._segments.setdefault(digest.rank_id, []).append(digest)
        for time in digest.outer_phases:
            labels: Labels = {**rank_labels(digest.rank_id), "grpo.phase": self._label(time.phase)}
            self._own.add(time.own, labels)
            self._waited.add(time.waited, labels)
        if digest.whole:
            self._end_step(digest.rank_id)

    def _end_step(self, rank: RankId) -> None:
        segments = self._segments.pop(rank)
        own: defaultdict[str, float] = defaultdict(float)
        waited: defaultdict[str, float] = defaultdict(float)
        for time in chain.from_iterable(segment.outer_phases for segment in segments):
            own[self._label(time.phase)] += time.own
            waited[self._label(time.phase)] += time.waited
        for phase in own:
            labels = {**self._shared, **rank_labels(rank), "grpo.phase": phase}
            self._phase_duration.record(own[phase] + waited[phase], labels)
        if segments[-1].step is None or not segments[-1].whole:
            return
        self._last_phases[rank] = self._last_phases.get(rank, set()).union(own)
        for phase in self._last_phases[rank]:
            self._last_own.set(own[phase], {**rank_labels(rank), "grpo.phase": phase})
            self._last_waited.set(waited[phase], {**rank_labels(rank), "grpo.phase": phase})
        tokens = sum(segment.tokens for segment in segments)
        # The tokens are those of evaluation too.
        generating = sum(time.own for segment in segments for time in segment.phases if time.phase == "rollout")
        if tokens and generating:
            self._speed.set(tokens / generating, rank_labels(rank))

    def _label(self, phase: str) -> str:
        """Beyond the known phases, the user's own code can mark any number."""
        return phase if phase and (phase in STATES or self._phases.admits(phase)) else BETWEEN_PHASES

    def _request_sums(self, rank: RankId, requests: tuple[RequestSummary, ...]) -> None:
        longest: defaultdict[tuple[tuple[str, str | int], ...], float] = defaultdict(float)
        for request in requests:
            server = tuple(server_attributes(request.endpoint).items())
            if not server or not self._servers.admits(server):
                server = (("server.address", "other"),)
            labels = {**rank_labels(rank), **dict(server)}
            self._requests.add(request.succeeded + request.failed, labels)
            self._errors.add(request.failed, labels)
            self._request_time.add(request.seconds, labels)
            longest[server] = max(longest[server], request.longest)
        for server, seconds in longest.items():
            self._longest.set(seconds, {**rank_labels(rank), **dict(server)})
