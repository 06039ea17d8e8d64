"""For random process groups, waits and a planted culprit."""

import itertools

import msgspec
from hypothesis import given, settings
from hypothesis import strategies as st

from grpo_trace.diagnosis.engine import Diagnosis
from tests.diagnosis.simulation import NODE, SCORER, Doing, start_of

SEEDED = settings(derandomize=True, database=None, max_examples=150, deadline=None)
SILENCE = 700


@st.composite
def stalled_jobs(draw):
    """Ranks block in turn, each in a group that holds one who is blocked already and has not entered it."""
    order = draw(st.permutations(range(draw(st.integers(2, 10)))))
    culprit, blocked, left = order[0], [order[0]], list(order[1:])
    groups, numbers = {}, {rank: {} for rank in order}
    for name in map(str, itertools.count(1)):
        if not left:
            break
        size = draw(st.integers(1, len(left)))
        entering, left = left[:size], left[size:]
        missing = draw(st.lists(st.sampled_from(blocked), min_size=1, max_size=3, unique=True))
        done = draw(st.integers(0, 500))
        groups[name] = sorted(entering + missing)
        for rank in groups[name]:
            # With NCCL a waiting rank may have enqueued several more, so the numbers say nothing by their size.
            numbers[rank][name] = (done + (draw(st.integers(1, 3)) if rank in entering else 0), done)
        blocked += entering
    doing = {rank: Doing(blocked="running", groups=numbers[rank]) for rank in order}
    own_wait = draw(st.sampled_from([{"request": SCORER}, {"blocked": "sleep"}, {"blocked": "running"}]))
    doing[culprit] = Doing(groups=numbers[culprit], **own_wait)
    observations = list(start_of(len(order), groups=groups, stall_after=30))
    for rank in order:
        observations += doing[rank].heartbeat(1000.0, rank, SILENCE, 5), doing[rank].evidence(999.0, rank, SILENCE)
        observations.append(Doing(moving=True).heartbeat(200.0, rank, 0, 4))
    return culprit, len(order), observations


def verdicts(observations):
    diagnosis = Diagnosis("job")
    for observation in observations:
        diagnosis.observe(NODE, observation)
    return diagnosis.judge(1000.0).findings


@SEEDED
@given(stalled_jobs())
def test_the_culprit_is_named_and_every_other_rank_waits(job):
    culprit, size, observations = job
    [finding] = verdicts(observations)
    assert finding.is_alarm
    assert (finding.ranks, finding.waiting) == ((culprit,), tuple(rank for rank in range(size) if rank != culprit))


@SEEDED
@given(stalled_jobs(), st.randoms())
def test_the_order_of_arrival_does_not_change_the_verdict(job, random):
    observations = job[2]
    assert verdicts(random.sample(observations, len(observations))) == verdicts(observations)


@SEEDED
@given(stalled_jobs(), st.data())
def test_missing_observations_never_put_the_blame_on_a_waiting_rank(job, data):
    culprit, _, observations = job
    lost = data.draw(st.sets(st.integers(1, len(observations) - 1), min_size=1, max_size=6))
    for finding in verdicts(seen for index, seen in enumerate(observations) if index not in lost):
        assert finding.ranks in ((), (culprit,))


@SEEDED
@given(stalled_jobs(), st.data())
def test_recorders_that_cannot_be_read_never_put_the_blame_on_a_waiting_rank(job, data):
    culprit, size, observations = job
    unread = {1000 + rank for rank in data.draw(st.sets(st.integers(0, size - 1), min_size=1))}
    blinded = [
        msgspec.structs.replace(seen, collectives=None) if hasattr(seen, "silence") and seen.pid in unread else seen
        for seen in observations
    ]
    findings = verdicts(blinded)
    assert findings
    assert all(finding.ranks in ((), (culprit,)) for finding in findings)
