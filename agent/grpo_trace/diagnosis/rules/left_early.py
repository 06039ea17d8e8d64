"""A rank has exited without an error, and the others still wait for it."""

from grpo_trace.diagnosis.explanation import Explanation, Scene
from grpo_trace.diagnosis.graph import UNRECORDED
from grpo_trace.diagnosis.verdict import message


def explain(scene: Scene) -> Explanation | None:
    if scene.knot.shape != "rank" or not scene.knot.ranks or not scene.graph.ranks[scene.knot.ranks[0]].ended:
        return None
    return Explanation(
        "rank_left_early",
        message("left.summary"),
        (message("left.why", ranks=scene.knot.ranks),),
        (message("left.advice"),),
        shared="left",
        is_proven=scene.knot.meeting != UNRECORDED,
    )
