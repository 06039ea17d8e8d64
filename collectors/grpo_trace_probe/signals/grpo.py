"""Where each family of GRPO trainers keeps what the signals and the guards need."""

from __future__ import annotations

from typing import NamedTuple
from weakref import WeakKeyDictionary

from grpo_trace_probe.hooks import argument

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from grpo_trace_probe.wrapping import Arguments, Keywords

_CLIP_METRICS = ("clip_ratio/region_mean", "cispo_clip_ratio", "clip_ratio")


class Methods(NamedTuple):
    score: str
    loss: str
    logprobs: str


class Family:
    """How to read one framework's GRPO trainer and its subclasses. Its hook table puts it in `FAMILIES`."""

    trainer_class = "GRPOTrainer"
    score_methods: tuple[str, ...] = ()
    """Each of these three lists the names that a method has had, the newest first. This one returns the rewards."""
    loss_methods: tuple[str, ...] = ()
    logprobs_methods: tuple[str, ...] = ()
    engine_logprobs = ""
    """The field of a batch that holds the rollout engine's log-probs."""

    def methods(self, trainer_class: type) -> Methods:
        """Only the class's own count: one framework's trainer may inherit another's methods, and not use them."""
        own = vars(trainer_class)
        choices = self.score_methods, self.loss_methods, self.logprobs_methods
        return Methods(*(next((name for name in names if name in own), names[0]) for names in choices))

    def completions(self, args: Arguments, kwargs: Keywords) -> dict[str, Any]:
        """From a call of the score method: the `prompts`, `completions`, `lengths` and `truncated` of a `Rollout`."""
        raise NotImplementedError

    def sampling(self, trainer: Any) -> dict[str, object]:
        """The fields of `Sampling` that are not read alike from every trainer."""
        return {}

    def loss_inputs(self, args: Arguments, kwargs: Keywords) -> Any:
        """From a call of the loss method: the batch, as a mapping."""
        return argument(args, kwargs, 2, "inputs")

    def rank(self, trainer: Any) -> tuple[int, int]:
        """This process's place among those that share a rollout, and their number."""
        return trainer.accelerator.process_index, trainer.accelerator.num_processes

    def clamps_kl(self) -> bool:
        return False

    def watch(self, kind: type) -> None:
        """Adds hooks of its own to the class that trains."""

    def watch_prompts(self, trainer: Any) -> None:
        """Hooks the code that cuts or drops long prompts, to report to `LONG_PROMPTS`."""

    def prompt_keys(self, args: Arguments, kwargs: Keywords) -> list[object]:
        """From a call of the score method: for each completion, the key by which those hooks name its prompt."""
        return []


FAMILIES: dict[str, Family] = {}
"""By the package, or its part, that defines the trainer."""
_families: WeakKeyDictionary[type, Family] = WeakKeyDictionary()


def _upstream(kind: type) -> tuple[Family, type] | None:
    for base in kind.__mro__:
        for package in sorted(FAMILIES, key=len, reverse=True):
            family = FAMILIES[package]
            if base.__name__ == family.trainer_class and base.__module__.startswith(f"{package}."):
                return family, base
    return None


def is_known(kind: type) -> bool:
    return kind in _families or _upstream(kind) is not None


def methods_of(kind: type) -> Methods | None:
    """None for a trainer of no known family."""
    found = _upstream(kind)
    return None if found is None else found[0].methods(found[1])


def family_of(trainer: Any) -> Family:
    """Of a trainer that `methods_of` knows."""
    family = _families.get(type(trainer))
    if family is None:
        found = _upstream(type(trainer))
        assert found is not None
        family = _families[type(trainer)] = found[0]
    return family


class Batch:
    """The inputs of one call of the loss."""

    def __init__(self, args: Arguments, kwargs: Keywords) -> None:
        self.trainer = args[0]
        self.family = family_of(self.trainer)
        self.fields: dict[str, Any] = self.family.loss_inputs(args, kwargs)

    def real_tokens(self) -> Any:
        """The mask that the loss multiplies by."""
        mask = self.fields["completion_mask"].bool()
        if (tools := self.fields.get("tool_mask")) is not None:
            mask = mask & tools.bool()
        if getattr(self.trainer.args, "overlong_filter", False):
            mask = mask & ~self.fields["truncated_mask"].unsqueeze(-1)
        return mask

    def engine_logprobs(self) -> Any:
        return self.fields.get(self.family.engine_logprobs)

    def unbounded_terms(self) -> list[str]:
        return unbounded_terms(self.trainer)

    def clamps_kl(self) -> bool:
        return self.family.clamps_kl()


def unbounded_terms(trainer: Any) -> list[str]:
    """The terms that take `exp` of a token's log-ratio as it is, so that they can overflow."""
    terms = []
    is_per_token = getattr(trainer, "importance_sampling_level", "token") == "token"
    if is_per_token and getattr(trainer, "loss_type", "") not in ("cispo", "real"):
        terms.append("ratio")
    if trainer.beta and not getattr(trainer, "kl_in_reward", False) and not family_of(trainer).clamps_kl():
        terms.append("kl")
    return terms


def clipping(trainer: Any, micro_steps: int) -> dict[str, object]:
    """Fields of `Update`. The trainer has already brought each micro-step's share to the host, for its log."""
    metrics = getattr(trainer, "_metrics", {}).get("train") or {}
    shares = next((metrics[name][-micro_steps:] for name in _CLIP_METRICS if metrics.get(name)), None)
    if not shares or not all(isinstance(share, float) for share in shares):
        return {}
    level = getattr(trainer, "importance_sampling_level", "token")
    return {"clipped": sum(shares) / len(shares), "clips_sequences": level != "token"}
