"""Metrics of finished work: where the time went, requests, rewards and tokens."""

from collections import defaultdict

from opentelemetry.metrics import Meter

from grpo_trace.export.request import server_attributes
from grpo_trace.export.series import FirstFew, Gauge
from grpo_trace.records.observations import RequestSummary, StepDigest
from grpo_trace.records.traces import JobStep

SECONDS = (0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100, 300, 1000, 3000)
MAX_SERVERS = 32
MAX_REWARDS = 32


class StepMetrics:
    def __init__(self, meter: Meter) -> None:
        self._step_duration = meter.create_histogram(
            "grpo.step.duration", "s", "A step, over all ranks", explicit_bucket_boundaries_advisory=SECONDS
        )
        self._phase_duration = meter.create_histogram(
            "grpo.phase.duration", "s", "A rank's time in a phase per step", explicit_bucket_boundaries_advisory=SECONDS
        )
        self._own = meter.create_counter("grpo.phase.own", "s", "A rank's own work in a phase")
        self._waited = meter.create_counter("grpo.phase.waited", "s", "A rank's wait for others in a phase")
        self._tokens = meter.create_counter("grpo.tokens", "{token}", "Tokens generated")
        self._requests = meter.create_counter("grpo.requests", "{request}", "HTTP requests that ended")
        self._errors = meter.create_counter("grpo.request.errors", "{request}", "HTTP requests that failed")
        self._request_time = meter.create_counter("grpo.request.time", "s", "Time that those requests took")
        self._longest = Gauge(meter, "grpo.request.longest", "s", "A rank's slowest request in its last step")
        self._reward = Gauge(meter, "grpo.reward.mean", "", "A reward's mean in a rank's last step")
        self._missing = meter.create_counter("grpo.reward.missing", "{value}", "Rewards that were None or not finite")
        self._servers = FirstFew(MAX_SERVERS)
        self._rewards = FirstFew(MAX_REWARDS)
        self._pieces: dict[int, tuple[tuple[int, int | None], defaultdict[str, float]]] = {}

    def step(self, step: JobStep) -> None:
        if step.step is not None and not step.finding:
            self._step_duration.record(step.end - step.start)

    def digest(self, digest: StepDigest) -> None:
        rank = {"grpo.rank": digest.rank}
        self._phases(digest)
        self._tokens.add(digest.tokens, rank)
        self._request_sums(digest.rank, digest.requests)
        for reward in digest.rewards:
            if self._rewards.admits(reward.name):
                labels: dict[str, str | int] = {**rank, "grpo.reward.name": reward.name}
                self._reward.set(reward.mean if reward.count else None, labels)
                self._missing.add(reward.missing, labels)

    def flush(self) -> None:
        for rank in list(self._pieces):
            self._end_step(rank)

    def _phases(self, digest: StepDigest) -> None:
        # A long or stalled step comes in pieces, which are added up until the rank's next step.
        key = (digest.attempt, digest.step)
        if digest.rank in self._pieces and self._pieces[digest.rank][0] != key:
            self._end_step(digest.rank)
        _, seconds = self._pieces.setdefault(digest.rank, (key, defaultdict(float)))
        for time in digest.phases:
            phase = time.phase or "other"
            labels: dict[str, str | int] = {"grpo.rank": digest.rank, "grpo.phase": phase}
            self._own.add(time.own, labels)
            self._waited.add(time.waited, labels)
            seconds[phase] += time.own + time.waited
        if digest.whole:
            self._end_step(digest.rank)

    def _end_step(self, rank: int) -> None:
        for phase, seconds in self._pieces.pop(rank)[1].items():
            self._phase_duration.record(seconds, {"grpo.rank": rank, "grpo.phase": phase})

    def _request_sums(self, rank: int, requests: tuple[RequestSummary, ...]) -> None:
        longest: defaultdict[tuple[tuple[str, str | int], ...], float] = defaultdict(float)
        for request in requests:
            server = tuple(server_attributes(request.endpoint).items())
            if not server or not self._servers.admits(server):
                server = (("server.address", "other"),)
            labels = {"grpo.rank": rank, **dict(server)}
            self._requests.add(request.succeeded + request.failed, labels)
            self._errors.add(request.failed, labels)
            self._request_time.add(request.seconds, labels)
            longest[server] = max(longest[server], request.longest)
        for server, seconds in longest.items():
            self._longest.set(seconds, {"grpo.rank": rank, **dict(server)})
