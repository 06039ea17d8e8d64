"""Phases that the user's own code has marked."""

from grpo_trace.diagnosis.chain import Chain
from grpo_trace.diagnosis.job_state import ProcessState
from grpo_trace.diagnosis.verdict import message
from grpo_trace_model.findings import Message

OUR_PHASES = frozenset(
    {"startup", "plugin_import", "rendezvous", "model_load", "resume", "dataset", "rollout", "tool", "weight_sync"}
    | {"offload", "reward", "resample", "logprobs", "forward", "backward", "optimizer", "log", "evaluate"}
    | {"update", "checkpoint", "shutdown"}
)


def trainers_phase(process: ProcessState) -> str | None:
    """A mark within `reward` is still the reward's work, and a rule must judge it so."""
    if (phase := process.phase) in OUR_PHASES:
        return phase
    calls = process.chain.links[0].calls if process.chain else ()
    around = [call for call in calls if call.kind == "phase" and call.name in OUR_PHASES]
    return min(around, key=lambda call: call.age).name if around else phase


def inside_mark(chain: Chain, process: ProcessState) -> Message | None:
    """A finding's phase is the main thread's, so a mark further along the chain is named apart."""
    for link in reversed(chain.links[1:]):
        if marks := [call for call in link.calls if call.kind == "phase" and call.name not in OUR_PHASES]:
            mark = min(marks, key=lambda call: call.age)
            return message("mark.inside", name=mark.name, age=mark.age) if mark.name != process.phase else None
    return None
