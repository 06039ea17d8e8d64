"""The rollout server has answered, but the group that carries the weights does not form or does not finish."""

from grpo_trace.diagnosis.explanation import Explanation, Scene
from grpo_trace.diagnosis.phrases import doing, server_side
from grpo_trace.diagnosis.verdict import message


def explain(scene: Scene) -> Explanation | None:
    chain = scene.chain
    if chain is None:
        return None
    client_calls = [
        frame.function.rpartition(".")[2]
        for link in reversed(chain.links)
        for frame in link.frames
        if frame.file.endswith("vllm_client.py")
    ]
    if not client_calls and scene.process.phase != "weight_sync":
        return None
    is_forming = "init_communicator" in client_calls
    stage = (
        message("sync.forming") if is_forming else message("sync.sending", call=(client_calls or ["weight_sync"])[-1])
    )
    return Explanation(
        "weight_sync_stuck",
        message("sync.summary"),
        (stage, doing(chain), *server_side(chain)),
        (message("sync.check_group" if is_forming else "sync.check_worker"),),
        evidence={"sync_step": client_calls[-1] if client_calls else None},
        may_be_slow=not is_forming,
    )
