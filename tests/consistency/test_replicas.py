from hypothesis import given, settings
from hypothesis import strategies as st

from tests.consistency.ranks import NAMES, Ranks, text_of


def changed_on(*odd):
    return lambda rank: (1, 2 + (rank in odd), 3)


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.integers(3, 9), st.integers(0, 2), st.integers(-(2**63), 2**63).filter(bool), st.data())
def test_any_change_of_one_parameter_on_one_replica_names_both(count, place, change, data):
    job, odd = Ranks(count), data.draw(st.integers(0, count - 1))
    job.fingerprint(4)
    job.fingerprint(
        12, lambda rank: [each + change * ((rank, at) == (odd, place)) for at, each in enumerate((1, 2, 3))]
    )
    (finding,) = job.findings()
    assert (finding.cause, finding.severity, finding.ranks, finding.step) == ("replica_drift", "warning", (odd,), 12)
    assert (finding.evidence["last_agreed_step"], finding.evidence["parameters"]) == (4, [NAMES[place]])


def test_several_changed_parameters_are_not_taken_for_one():
    job = Ranks(3)
    job.fingerprint(1, lambda rank: (1 + 982451653 * (rank == 2), 2, 3 + 472882027 * (rank == 2)))
    (finding,) = job.findings()
    assert (finding.ranks, finding.evidence["parameters"]) == ((2,), [])
    assert "Several parameters differ. Those weights were first compared at step 1" in text_of(finding)


def test_of_two_replicas_neither_is_blamed_alone():
    job = Ranks(2)
    job.fingerprint(1, changed_on(1))
    (finding,) = job.findings()
    assert finding.ranks == (0, 1)
    assert "cannot tell which" in text_of(finding)


def test_replicas_that_all_differ_are_told_to_average_their_gradients():
    job = Ranks(4)
    job.fingerprint(2, lambda rank: (rank, 2, 3))
    (finding,) = job.findings()
    assert (finding.ranks, ".module" in finding.advice) == ((0, 1, 2, 3), True)


def test_replicas_that_never_call_their_wrapper_are_told_so():
    job = Ranks(2)
    job.fingerprint(2, lambda rank: (rank, 2, 3), is_bypassed=True)
    (finding,) = job.findings()
    assert ("gradients are not averaged" in finding.summary, "unwrap_model" in finding.advice) == (True, True)


def test_only_the_ranks_of_one_group_and_layout_are_compared():
    job = Ranks(4)
    job.fingerprint(1, lambda rank: (rank // 2, 2, 3), group=lambda rank: str(rank // 2), replicas=2)
    job.fingerprint(2, changed_on(3), layout=lambda rank: rank == 3)
    assert job.end() == []


def test_replicas_whose_step_counters_differ_are_compared_by_their_updates():
    job = Ranks(3)
    for update in range(1, 5):
        for rank in job.all:
            job.fingerprint(update + rank, lambda _, now=update: (now, 2, 3), [rank], number=update)
    assert job.end() == []


def test_a_minority_that_reports_first_blames_no_one_alone():
    job = Ranks(8)
    job.fingerprint(1, changed_on(0, 1), ranks=[0, 1, 2])
    assert job.findings(4) == []
    (finding,) = job.findings(10)
    assert finding.ranks == (0, 1, 2)
    job.fingerprint(2, changed_on(0, 1))
    assert [each.ranks for each in job.findings()] == [(0, 1)]


def test_a_rank_that_always_reports_late_is_still_compared():
    job = Ranks(3)
    for step in (1, 2):
        job.fingerprint(step, ranks=[0, 2])
        job.findings(60)
        job.fingerprint(step, lambda rank, now=step: (1, 2, 3 + now // 2), ranks=[1])
    assert [(each.ranks, each.step, each.evidence["last_agreed_step"]) for each in job.findings()] == [((1,), 2, 1)]


def test_a_drift_keeps_its_first_step_and_ends_only_when_the_odd_rank_agrees_again():
    job = Ranks(3)
    for step in (5, 6):
        job.fingerprint(step, changed_on(1))
    job.fingerprint(7, ranks=[0, 2])
    assert [(each.step, each.status) for each in job.findings(100)] == [(5, "open")]
    job.fingerprint(8)
    assert [each.status for each in job.findings(100)] == ["resolved"]


def test_a_difference_that_heals_between_two_judgements_is_still_reported():
    job = Ranks(3)
    job.fingerprint(1, changed_on(1))
    job.fingerprint(2)
    assert [each.ranks for each in job.findings()] == [(1,)]


def test_a_frozen_weight_gives_away_which_of_two_replicas_changed():
    job = Ranks(2)
    job.fingerprint(1, is_frozen=True)
    job.fingerprint(2, changed_on(0), is_frozen=True)
    assert [(each.ranks, each.severity) for each in job.findings()] == [((0,), "warning")]


def test_frozen_state_that_every_rank_keeps_for_itself_is_no_alarm():
    job = Ranks(3)
    job.fingerprint(1, is_frozen=True)
    job.fingerprint(2, lambda rank: (1, 10 + rank, 3), is_frozen=True)
    assert [each.severity for each in job.findings()] == ["info"]


def test_counts_of_backward_passes_that_always_differed_explain_nothing():
    job = Ranks(3)
    job.fingerprint(1, backwards=lambda rank: 1 + (rank == 1))
    job.fingerprint(9, changed_on(1), backwards=lambda rank: 9 + 9 * (rank == 1))
    assert [each.cause for each in job.findings()] == ["replica_drift"]


def test_a_skipped_update_is_named_at_its_step_though_the_weights_differ_only_at_the_next():
    job = Ranks(3)
    job.fingerprint(4, backwards=4)
    job.fingerprint(5, backwards=lambda rank: 5 + (rank == 1))
    job.fingerprint(6, changed_on(1), backwards=lambda rank: 6 + (rank == 1))
    assert [(each.cause, each.ranks, each.step) for each in job.findings()] == [("step_count_mismatch", (1,), 5)]


def test_a_skipped_update_is_blamed_only_on_the_rank_that_drifted():
    job = Ranks(3)
    job.fingerprint(1, backwards=1)
    job.fingerprint(2, changed_on(1), backwards=lambda rank: 2 + (rank == 0))
    assert [each.cause for each in job.findings()] == ["replica_drift"]


def test_attempts_are_not_compared_with_each_other():
    job = Ranks(3)
    job.fingerprint(1, changed_on(0), ranks=[0])
    job.begin(1)
    job.fingerprint(1, ranks=[1, 2])
    job.attempt = 0
    job.fingerprint(1, changed_on(0), ranks=[0])
    assert job.end() == []
