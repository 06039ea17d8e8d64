"""A lock file that another process holds, or that a dead one has left behind."""

from grpo_trace.diagnosis.explanation import Explanation, Scene
from grpo_trace.diagnosis.verdict import message


def explain(scene: Scene) -> Explanation | None:
    lock = scene.chain.end.lock if scene.chain and scene.chain.end.blocker == "file_lock" else None
    if lock is None:
        return None
    if lock.holders:
        holder = lock.holders[0]
        why = message("lock.held", path=lock.path, pid=holder.pid, command=holder.command)
        advice = message("lock.look_at_holder", pid=holder.pid)
    else:
        why = message("lock.stale", path=lock.path, age=lock.age or 0.0)
        advice = message("lock.remove", path=lock.path)
    # torch's build lock has no holder that the kernel knows of, so one as young as the wait is probably a live build's.
    is_young = lock.age is not None and lock.age < scene.process.silence + 60
    peers_work = any(not other.ended and other.silence < 5 for other in scene.graph.ranks.values())
    return Explanation(
        "file_lock_held" if lock.holders else "file_lock_stale",
        message("lock.summary"),
        (why,),
        (advice,),
        evidence={"lock": lock},
        shared=lock.path,
        may_be_slow=bool(lock.holders) or is_young,
        is_unsure=not lock.holders and is_young and peers_work,
    )
