"""The checkpoints of a loop that no hook table knows: what it gives to `torch.save`, or names itself."""

from __future__ import annotations

import os
import sys
from _thread import get_native_id
from contextlib import suppress
from time import monotonic

from grpo_trace_probe import events
from grpo_trace_probe.checkpoints import HANDED_OVER, LAST_GOOD_FILE, RESUME_FROM, choice, file_id
from grpo_trace_probe.training import TRAINING

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

_COUNTERS = frozenset(("step", "steps", "global_step", "epoch", "iter", "iter_num", "iteration"))
_MOST_ITEMS, _DEEPEST = 64, 2
_names_its_own = _has_loaded_state = False


def process_begins() -> None:
    if os.environ.get("TORCHELASTIC_RESTART_COUNT", "0") != "0":
        _take_the_newest()
    for point in choice.handed_over() if RESUME_FROM in os.environ else ():
        if point["way"] == "variable" and point["path"] == os.environ[RESUME_FROM]:
            earlier = point.get("earlier") and _as_handed(point["earlier"])
            events.write("Resuming", time=monotonic(), checkpoint=_as_handed(point), earlier=earlier)


def _take_the_newest() -> None:
    """torchrun gives each attempt the environment of its first, and going back there would overwrite later saves.

    The first rank to come decides for all. Ranks on several nodes could not agree, so they keep what they have.
    """
    if os.environ.get("WORLD_SIZE") != os.environ.get("LOCAL_WORLD_SIZE"):
        return
    journals, offered = os.environ["GRPO_TRACE_JOURNALS"], "null"
    with suppress(OSError), open(f"{journals}/{LAST_GOOD_FILE}", encoding="utf-8") as file:
        offered = file.read()
    logs = os.environ.get("TORCHELASTIC_ERROR_FILE", "").rsplit("/", 2)[0]
    attempt = choice.digest(logs, os.environ["TORCHELASTIC_RESTART_COUNT"], os.environ.get(HANDED_OVER))
    decision = f"{journals}/checkpoint-{attempt}.newest"
    with suppress(FileExistsError):
        os.symlink(offered, decision)
    if (decided := os.readlink(decision)) != "null":
        import json

        point = json.loads(decided)
        others = [each for each in choice.handed_over() if each["way"] != "variable"]
        os.environ.update({RESUME_FROM: point["path"], HANDED_OVER: json.dumps([point, *others])})


def named(path: str, step: object) -> None:
    """By `sys.grpo_trace_checkpoint`. From then on, only what the loop names counts."""
    global _names_its_own
    _names_its_own = True
    given = step if isinstance(step, int) else None
    checkpoint = _described(path, _steps_done() if TRAINING.step else given, None)
    events.write("Written", time=monotonic(), checkpoint=checkpoint)


def saved(state: object, path: str) -> None:
    if _names_its_own or TRAINING.trainer_counts_steps or _steps_done() < 1:
        return
    parts = set(_parts_of(state, _DEEPEST))
    is_named_so = any(word in path.lower() for word in ("ckpt", "checkpoint"))
    has_weights = "model" in parts or ("step" in parts and is_named_so)
    if has_weights or "optimizer" in parts:
        from grpo_trace_probe.checkpoints.finite_weights import Check

        checkpoint = _described(path, _steps_done(), "optimizer" in parts or None)
        stands_alone = (has_weights and "step" in parts) or ("optimizer" in parts and len(parts) > 1)
        written = {"time": monotonic(), "checkpoint": checkpoint, "writers": 0, "file_id": file_id(path)}
        # Only the training thread may read from the device.
        weights = _weights_in(state, _DEEPEST) if get_native_id() == os.getpid() else ()
        Check(weights).report({**written, "stands_alone": stands_alone})


def loaded(state: object, path: str) -> None:
    """A loop that loads the checkpoint that it was handed counts its steps on from there.

    `path` is empty for a buffer. The first step may have begun, with a pass that warms the model up.
    """
    global _has_loaded_state
    for point in choice.handed_over():
        if point["way"] != "variable" or TRAINING.resumed_at:
            continue
        is_within = bool(path) and (os.path.abspath(path) + "/").startswith(point["path"] + "/")
        if is_within and not TRAINING.step:
            TRAINING.resumed_at = point["step"] or 0
            events.write("Written", time=monotonic(), checkpoint=_as_handed(point), is_resumed=True)
        elif not _has_loaded_state and (is_within or _may_be_a_checkpoint(state, path, point["path"])):
            _has_loaded_state = True
            events.facts(has_loaded_state=True)


def _may_be_a_checkpoint(state: object, path: str, handed: str) -> bool:
    """Weights alone from another folder are those of a pretrained model."""
    parts = set(_parts_of(state, _DEEPEST))
    if not path:
        return bool(parts)
    return bool(parts - {"model"}) or os.path.dirname(os.path.abspath(path)) == os.path.dirname(handed)


def _steps_done() -> int:
    """The next step begins as the optimizer returns."""
    return TRAINING.step - 1


def _described(path: str, step: int | None, has_optimizer: bool | None) -> dict[str, object]:
    return {"path": os.path.abspath(path), "step": step, "has_optimizer": has_optimizer, "way": "variable"}


def _as_handed(point: choice.Point) -> dict[str, object]:
    return _described(point["path"], point["step"], point["has_optimizer"])


def _is_model(state: object) -> bool:
    """A module's `state_dict()` has this attribute. A dict of settings may make any that it is asked for."""
    is_state_dict = isinstance(state, dict) and "_metadata" in getattr(state, "__dict__", ())
    return is_state_dict or isinstance(state, sys.modules["torch"].nn.Module)


def _items(state: object) -> list[tuple[Any, Any]]:
    if isinstance(state, (list, tuple)) and len(state) <= _MOST_ITEMS:
        return list(enumerate(state))
    return list(state.items()) if isinstance(state, dict) and len(state) <= _MOST_ITEMS else []


def _parts_of(state: object, depth: int) -> Iterator[str]:
    if _is_model(state):
        yield "model"
    elif isinstance(state, dict) and "param_groups" in state:
        yield "optimizer"
    elif depth:
        for key, value in _items(state):
            if key in _COUNTERS and isinstance(value, int):
                yield "step"
            elif key in ("model", "state_dict", "weights") and not isinstance(value, str):
                yield "model"
            yield from _parts_of(value, depth - 1)


def _weights_in(state: Any, depth: int) -> Iterator[Any]:
    """A buffer may hold infinities on purpose, as a mask does."""
    if isinstance(state, dict) and _is_model(state):
        tensor = sys.modules["torch"].Tensor
        yield from (each for name, each in state.items() if isinstance(each, tensor) and name.endswith("weight"))
    elif depth:
        for _, value in _items(state):
            yield from _weights_in(value, depth - 1)
