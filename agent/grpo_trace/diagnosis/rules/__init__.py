"""The rules. To add one, write its file and its sentences in `i18n`, and list it here."""

from collections.abc import Callable, Iterable

from grpo_trace.diagnosis.explanation import Explanation, StallContext
from grpo_trace.diagnosis.job_state import JobState
from grpo_trace.diagnosis.rules import (
    absent_node,
    call_sites,
    computation,
    consistency,
    crash,
    deadlock,
    exit_blocked,
    failed_rollout,
    file_lock,
    frozen,
    gpu_health,
    learning,
    left_early,
    logs,
    long_phase,
    memory_growth,
    mismatch,
    offload_imbalance,
    parted_ways,
    remote,
    request,
    silent_head,
    start_up,
    straggler,
    stuck_collective,
    stuck_kernel,
    unknown,
    unseen,
    weight_sync,
    worker,
    worker_deaths,
)
from grpo_trace.diagnosis.rules.learning import inputs, weights
from grpo_trace.diagnosis.verdict import Verdict

END_RULES: tuple[Callable[[StallContext], Explanation | None], ...] = (
    absent_node.explain,
    unseen.explain,
    parted_ways.explain,
    mismatch.explain,
    call_sites.explain,
    stuck_collective.explain,
    stuck_kernel.explain_unreached_collective,
    left_early.explain,
    frozen.explain,
    remote.explain,
    deadlock.explain,
    file_lock.explain,
    silent_head.explain,
    failed_rollout.explain,
    request.explain,
    weight_sync.explain,
    worker.explain,
    exit_blocked.explain,
    start_up.explain,
    absent_node.explain_launcher,
    stuck_kernel.explain,
    computation.explain,
    unknown.explain,
)
"""These explain an end of the wait-for graph. The first that has an answer is taken, and the last always has one."""

SignalRule = Callable[[JobState], Iterable[Verdict]]

SIGNAL_RULES: tuple[SignalRule, ...] = (
    *learning.RULES,
    weights.judge,
    inputs.judge,
    *logs.RULES,
    crash.judge,
    worker_deaths.judge,
    long_phase.judge,
    gpu_health.judge,
)
"""These judge what is not a silence."""

TrendRule = Callable[[JobState], Iterable[Verdict | None]]

TREND_RULES: tuple[TrendRule, ...] = (straggler.judge, memory_growth.judge, offload_imbalance.judge, *consistency.RULES)
"""So do these, from many steps of every rank. They cost more, so each gives None wherever it can be paused."""
