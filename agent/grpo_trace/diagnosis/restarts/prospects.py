"""Whether running the same command again, from its last good checkpoint, can help with a fault."""

from collections.abc import Mapping

from grpo_trace.diagnosis.verdict import Verdict
from grpo_trace_model.restarts import Prospect

_OF_A_GPU = {"gpu_lost", "gpu_ecc", "gpu_xid", "gpu_row_remap", "gpu_link_error", "peer_gpu_fault", "gpu_slowdown"}
_OF_A_NODE = {"node_vanished", "node_unreachable", "link_cut", "straggler_throttled"}
_OF_A_SERVER = {
    *("scorer_silent", "scorer_failing", "request_silent", "request_failing", "download_stalled"),
    *("rollout_server_silent", "rollout_server_down"),
}
# The same settings on the same machine lead to these again.
_OF_A_SETTING = {
    *("engine_out_of_memory", "kv_cache_too_small", "shm_full", "disk_full", "missing_column", "wrong_reward_shape"),
    *("duplicate_node_rank", "node_count_differs", "ranks_per_node_differ", "file_lock_stale"),
}
_OUT_OF_MEMORY = {"gpu_out_of_memory", "wake_up_out_of_memory"}
# A new process sheds these for a while.
_OF_A_LONG_RUN = {"host_memory_leak", "gpu_memory_leak", "gpu_memory_outside_torch", "replica_drift"}
_MISTAKES = {
    *("ValueError", "TypeError", "KeyError", "AttributeError", "NameError", "AssertionError", "NotImplementedError"),
    *("ImportError", "ModuleNotFoundError", "SyntaxError", "IndentationError", "ArgumentError", "ValidationError"),
    *("FileNotFoundError", "NotADirectoryError", "IsADirectoryError", "PermissionError", "HFValidationError"),
}
# argparse's, and a shell's for a program that is missing or cannot run.
_USAGE_CODES = (2, 126, 127)


def prospect_of(fault: Verdict) -> Prospect:
    cause, evidence = fault.cause, fault.evidence
    if cause in ("terminated", "exit_blocked") or evidence.get("result_is_whole"):
        return "not_needed"
    if fault.severity == "info" and fault.kind != "crash":
        return "not_needed"
    if cause in _OF_A_GPU or cause in _OF_A_NODE:
        return "on_another_node"
    if cause in _OF_A_SERVER:
        return "once_the_server_is_up"
    if fault.kind == "numerics":
        return "yes" if ends_training(evidence) else "not_needed"
    if fault.kind not in ("stall", "crash"):
        return "yes" if cause in _OF_A_LONG_RUN else "no"
    return "no" if cause in _OF_A_SETTING or _is_a_false_start(fault) else "yes"


def ends_training(evidence: Mapping[str, object]) -> bool:
    """Of a NaN. One whose step was skipped, as under fp16's loss scaling, has left the weights as they were."""
    return evidence.get("ruined_at") is not None or evidence.get("outcome") == "stopped"


def _is_a_false_start(fault: Verdict) -> bool:
    """A job that has never finished a step, and fails as a mistake in its settings or its code would make it."""
    evidence = fault.evidence
    has_trained = evidence.get("last_good_checkpoint") and not evidence.get("is_first_start")
    if (fault.step or 0) > 1 or has_trained:
        return False
    raised = evidence.get("exception")
    if isinstance(raised, dict) and str(raised.get("type")).rpartition(".")[2] in _MISTAKES:
        return True
    return fault.cause in _OUT_OF_MEMORY or evidence.get("exit_code") in _USAGE_CODES
