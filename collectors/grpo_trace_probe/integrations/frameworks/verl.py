"""verl 0.9: its V1 trainers and the older `RayPPOTrainer`, its training workers and its reward workers.

The controller counts the steps and sees whole rollouts. The workers see the loss and the gradients.
"""

from __future__ import annotations

import linecache
import os
import sys
from binascii import crc32
from time import monotonic

from grpo_trace_probe import calls, events, frames, rewards, roles
from grpo_trace_probe.consistency.settings import SETTINGS
from grpo_trace_probe.error_boundary import attempt
from grpo_trace_probe.hooks import Phase, Watch, argument, version_of
from grpo_trace_probe.integrations import verl_checkpoints
from grpo_trace_probe.signals import grpo, own_steps, rollouts
from grpo_trace_probe.signals.losses import reduce_loss
from grpo_trace_probe.signals.repetition import repetition
from grpo_trace_probe.signals.sampling import knobs_of
from grpo_trace_probe.signals.source_lines import site
from grpo_trace_probe.signals.updates import UPDATES
from grpo_trace_probe.training import TRAINING
from grpo_trace_probe.wrapping import Hook, optional, patch, under_decorator

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from grpo_trace_probe.hooks import Rows
    from grpo_trace_probe.wrapping import Arguments, Keywords

_PADDING_UID = "pad"


class _Rollouts:
    """The controller's batches lie on the host."""

    def __init__(self) -> None:
        self._number = 0
        self._sampling: dict[str, Any] = {}
        self._reward: dict[str, Any] = {}
        self._responses: Any = None
        self._is_recorded = False

    def configure(self, config: Any) -> None:
        engine, model = config.actor_rollout_ref.rollout, config.actor_rollout_ref.model
        self._sampling = {
            **knobs_of(engine),
            "engine": str(engine.name),
            "generations": int(engine.n),
            "max_tokens": int(engine.response_length),
            "lora": bool(model.get("lora_rank") or model.get("lora", {}).get("rank")),
            "kl_in_reward": bool(config.algorithm.use_kl_in_reward),
        }
        function = config.get("reward", config).custom_reward_function
        self._reward = {"name": str(function.name), "site": site(_definition(function.path, function.name))}

    def keep_responses(self, args: Arguments, kwargs: Keywords) -> None:
        """V1 fetches the tokens for its debug metrics, and not again for the advantages."""
        self._responses = args[0].batch.get("responses")

    def record_sessions(self, args: Arguments, kwargs: Keywords) -> None:
        """A key is `UID_SESSION_PART`, and a session's last part has its reward."""
        last_rows = {}
        parts = [key.rsplit("_", 1) for key in argument(args, kwargs, 1, "batch_keys")]
        for row in sorted(range(len(parts)), key=lambda row: int(parts[row][1])):
            last_rows[parts[row][0]] = row
        self._record(args[0], list(last_rows.values()))
        self._is_recorded = True

    def record_batch(self, args: Arguments, kwargs: Keywords) -> None:
        was_recorded, self._is_recorded = self._is_recorded, False
        if not was_recorded:
            data = argument(args, kwargs, 0, "data")
            self._record(data, list(range(len(data))))

    def _record(self, data: Any, rows: list[int]) -> None:
        responses, self._responses = data.batch.get("responses", self._responses), None
        uids = [str(uid) for uid in data.non_tensor_batch["uid"]]
        # A group stays together, so that the part of a large batch that fits into a record has whole groups.
        rows = sorted((row for row in rows if not uids[row].startswith(_PADDING_UID)), key=uids.__getitem__)
        mask = data.batch["response_mask"].numpy()
        ends = [len(mask[row]) - int(mask[row, ::-1].argmax()) if mask[row].any() else 0 for row in rows]
        # Without the tokens, completions with equal log-probs count as equal.
        tokens = (data.batch["old_log_probs"].float() if responses is None else responses).numpy()
        completions = [tokens[row, :end] for row, end in zip(rows, ends)]
        self._number += 1
        if self._number == 1:
            self._sampling["resumed"] = TRAINING.step > 1
        fields = {
            "number": self._number,
            "sampling": self._sampling,
            "prompts": [crc32(uids[row].encode()) for row in rows],
            "completions": [crc32(completion.tobytes()) for completion in completions],
            "lengths": mask.sum(1)[rows].astype(int).tolist(),
            "truncated": [end >= self._sampling["max_tokens"] for end in ends],
            "repetition": None if responses is None else repetition(completions),
        }
        rollouts.record_gathered(fields, self._reward, data.batch["token_level_scores"].sum(-1)[rows].tolist())

    def record_evaluation(self, args: Arguments, kwargs: Keywords) -> None:
        if scores := argument(args, kwargs, 3, "reward_extra_infos_dict").get("reward"):
            column = {**self._reward, "weight": 1.0, "values": [float(score) for score in scores]}
            rollouts.record_evaluation(TRAINING.step, len(scores), [column])


def _definition(path: str | None, name: str) -> bytes:
    """Only the reward workers import the function."""
    for number, line in enumerate(linecache.getlines(path or ""), 1):
        if line.startswith((f"def {name}(", f"async def {name}(")):
            return frames.pack(os.path.abspath(path or ""), number, name)
    return b""


def _controller_made(args: Arguments, kwargs: Keywords) -> None:
    TRAINING.expect_controller(type(args[0]).__name__)
    config = argument(args, kwargs, 1, "config")
    attempt("settings", _describe, config)
    _ROLLOUTS.configure(config)


def _describe(config: Any) -> None:
    """A copy, for which no resolver runs."""
    values = sys.modules["omegaconf"].OmegaConf.to_container(config, resolve=False)
    SETTINGS.describe({**values, "output_dir": os.path.abspath(config.trainer.default_local_dir)})


def _fit_begins(args: Arguments, kwargs: Keywords) -> None:
    patch(type(args[0].replay_buffer), "sample", _POLLING, f"{_BUFFER}.sample")  # It may be the user's own.


def _step_begins(args: Arguments, kwargs: Keywords) -> None:
    TRAINING.begin_step(int(args[0].global_steps), int(args[0].total_training_steps))


def _saved(args: Arguments, kwargs: Keywords, result: object) -> None:
    """A save in the background is not whole yet."""
    config, step = args[0].config, int(args[0].global_steps)
    if not config.actor_rollout_ref.actor.get("checkpoint", {}).get("async_save"):
        path = os.path.abspath(os.path.join(config.trainer.default_local_dir, f"global_step_{step}"))
        events.write("Saved", time=monotonic(), path=path, step=step)


def _worker_made(args: Arguments, kwargs: Keywords) -> None:
    """Every group has the class `WorkerDict`, and a random name."""
    role = str(argument(args, kwargs, 2, "role"))
    roles.name(role)
    if "actor" in role:
        TRAINING.expect_trainer()


def _engine_expected(args: Arguments, kwargs: Keywords) -> None:
    TRAINING.trainer_counts_steps = True  # One of its steps may have many of the optimizer's.
    events.facts(trainer=type(args[0]).__name__)


def _engine_made(args: Arguments, kwargs: Keywords) -> None:
    """Each backend has its own methods."""
    engine = args[0].engine
    for name, hook in (*_ENGINE_PHASES.items(), *_ENGINE_SIGNALS.items()):
        patch(type(engine), name, hook, f"verl.workers.engine.base:BaseEngine.{name}")


def _weights_sent(args: Arguments, kwargs: Keywords, result: object) -> None:
    """That ends a step. It is all that a worker hears of the controller's count."""
    step = argument(args, kwargs, 1, "global_steps")
    if step is not None and step >= TRAINING.step:
        TRAINING.begin_step(int(step) + 1)


class _PolicyPass(own_steps.ForwardPass):
    def begin(self, args: Arguments, kwargs: Keywords) -> Any:
        """A critic may share the process."""
        return None if args[0].model_config.model_type == "value_model" else super().begin(args, kwargs)


class _Batch(grpo.Batch):
    """Its loss clamps both exponents."""

    def __init__(self, data: Any, width: int) -> None:
        names = {
            "completion_mask": "response_mask",
            "advantages": "advantages",
            "old_per_token_logps": "old_log_probs",
            "ref_per_token_logps": "ref_log_prob",
            "engine_logprobs": "rollout_log_probs",
        }
        self.fields = {ours: _padded(data[theirs], width) for ours, theirs in names.items() if theirs in data}

    def real_tokens(self) -> Any:
        return self.fields["completion_mask"].bool()

    def engine_logprobs(self) -> Any:
        return self.fields.get("engine_logprobs")

    def unbounded_terms(self) -> list[str]:
        return []

    def clamps_kl(self) -> bool:
        return True


def _padded(rows: Any, width: int) -> Any:
    """`to_padded_tensor` may wait for the device, to learn the longest row."""
    if not rows.is_nested:
        return rows
    values, offsets = rows.values(), rows.offsets()
    places = offsets[:-1, None] + sys.modules["torch"].arange(width, device=offsets.device)
    return values[places.clamp(max=len(values) - 1)].masked_fill(places >= offsets[1:, None], 0)


class _Loss(Hook):
    """`ppo_loss` pads the policy's log-probs first, and then the entropies if it has them."""

    def __init__(self) -> None:
        self._outputs: list[Any] | None = None

    def begin(self, args: Arguments, kwargs: Keywords) -> Any:
        if not UPDATES.step.micro_steps or calls.is_inside(b"logprobs"):
            return None
        self._outputs = []
        return [argument(args, kwargs, 2, "data")]

    def keep_output(self, args: Arguments, kwargs: Keywords, padded: Any) -> None:
        if self._outputs is not None:
            self._outputs.append(padded)

    def end(self, state: list[Any], result: Any) -> None:
        policy, *entropies = self._outputs or []
        self._outputs = None
        loss, metrics = result
        step = UPDATES.step
        with sys.modules["torch"].no_grad():
            reduce_loss(_Batch(state[0], policy.size(1)), policy, next(iter(entropies), None), step.micro_steps - 1)
        own_steps.add_loss(loss)
        if (clipped := metrics.get("actor/pg_clipfrac")) is not None:
            step.add("clipped", float(clipped.values[-1]))

    def fail(self, state: object, error: BaseException) -> None:
        self._outputs = None


def _moves_anything(args: Arguments, kwargs: Keywords) -> bool:
    return bool(argument(args, kwargs, 2, "model", True) or argument(args, kwargs, 3, "optimizer", True))


_ROLLOUTS, _LOSS = _Rollouts(), _Loss()
_POLLING = Phase("rollout", polling=True)
_ENGINE_PHASES: Rows = {
    "forward_step": Phase("forward", when=lambda *_: not calls.is_inside(b"logprobs")),
    "optimizer_step": Phase("optimizer"),
    "to": Phase("offload", when=_moves_anything),
}
_ENGINE_SIGNALS: Rows = {
    "forward_step": _PolicyPass(lambda engine: engine.module),
    "optimizer_step": own_steps.OptimizerStep(
        lambda engine: (engine.module, engine.optimizer, getattr(engine, "scaler", None))
    ),
}


def _trainer_rows(trainer: str) -> Rows:
    """What both generations of the trainer have."""
    return {
        f"{trainer}.__init__": Watch(before=_controller_made),
        f"{trainer}._load_checkpoint": Phase("resume"),
        f"{trainer}._compute_reward_colocate": Phase("reward"),
        f"{trainer}._balance_batch": Phase("dataset"),
        f"{trainer}._compute_old_log_prob": Phase("logprobs"),
        f"{trainer}._compute_ref_log_prob": Phase("logprobs"),
        f"{trainer}._compute_values": Phase("logprobs"),
        f"{trainer}._update_critic": Phase("update"),
        f"{trainer}._update_actor": Phase("update"),
        f"{trainer}._save_checkpoint": Phase("checkpoint", after=_saved),
        f"{trainer}._validate": Phase("evaluate"),
        f"{trainer}._val_metrics_update": Watch(before=_ROLLOUTS.record_evaluation),
        f"{trainer}._log_rollout_data": Phase("log"),
    }


_V1 = "verl.trainer.ppo.v1.trainer_base:PPOTrainer"
_V0 = "verl.trainer.ppo.ray_trainer:RayPPOTrainer"
_BUFFER = "verl.trainer.ppo.v1.replay_buffer:ReplayBuffer"
_ENGINES = "verl.checkpoint_engine.base:CheckpointEngineManager"
_WORKER = "verl.workers.engine_workers:ActorRolloutRefWorker"
_TRAINING = "verl.workers.engine_workers:TrainingWorker"

_OLDER: Rows = {
    **_trainer_rows(_V0),
    f"{_V0}._create_dataloader": Phase("dataset"),
    f"{_V0}.init_workers": Phase("model_load"),
    f"{_V0}.fit": Watch(after=lambda *_: TRAINING.begin_shutdown()),
    f"{_V0}._start_profiling": Watch(before=_step_begins),  # The first call of a step, also in the recipes' loops.
    "verl.experimental.agent_loop.agent_loop:AgentLoopManager.generate_sequences": under_decorator(Phase("rollout")),
    "verl.trainer.ppo.metric_utils:compute_data_metrics": Phase("log"),
}
_CONTROLLER: Rows = {
    **_trainer_rows(_V1),
    f"{_V1}._setup": Phase("model_load"),
    f"{_V1}._init_dataloader": Phase("dataset"),
    f"{_V1}.fit": Watch(_fit_begins, lambda *_: TRAINING.begin_shutdown()),
    f"{_V1}.step": Watch(before=_step_begins),
    f"{_V1}._next_train_batch": Phase("dataset"),
    f"{_V1}._submit_batch_to_rollout": Phase("rollout"),
    f"{_V1}._compute_advantage": Phase("reward"),
    f"{_V1}._compute_metrics": Phase("log"),
    f"{_BUFFER}.sample": _POLLING,
    f"{_BUFFER}Async.wait_for_sampleable": _POLLING,
    # `auto_await` looks at its caller's frame, so no wrapper may stand between them.
    f"{_ENGINES}.update_weights": under_decorator(Phase("weight_sync")),
    f"{_ENGINES}.sleep_replicas": under_decorator(Phase("offload")),
    "verl.utils.tracking:Tracking.log": Phase("log"),
    "verl.utils.debug.metrics:calculate_debug_metrics": Watch(before=_ROLLOUTS.keep_responses),
    "verl.trainer.ppo.v1.utils:compute_advantage_for_multi_trajectories": Watch(before=_ROLLOUTS.record_sessions),
    "verl.trainer.ppo.ray_trainer:compute_advantage": Phase("reward", inside=_ROLLOUTS.record_batch),
}
_WORKERS: Rows = {
    f"{_WORKER}.__init__": Watch(before=_worker_made),
    f"{_WORKER}.init_model": Phase("model_load"),
    f"{_WORKER}.compute_log_prob": Phase("logprobs"),
    f"{_WORKER}.compute_ref_log_prob": Phase("logprobs"),
    f"{_WORKER}.update_actor": Phase("update"),
    f"{_WORKER}.update_weights": Phase("weight_sync", after=_weights_sent),
    f"{_TRAINING}.__init__": Watch(before=_engine_expected),
    f"{_TRAINING}.reset": Phase("model_load", before=_engine_made),
    f"{_TRAINING}.infer_batch": Phase("logprobs"),
    f"{_TRAINING}.train_mini_batch": Phase("update"),
    f"{_TRAINING}.save_checkpoint": Phase("checkpoint", inside=verl_checkpoints.worker_saves),
    f"{_TRAINING}.load_checkpoint": Phase("resume"),
    "verl.workers.utils.losses:ppo_loss": _LOSS,
    "verl.workers.utils.padding:no_padding_2_padding": Watch(after=_LOSS.keep_output),
    "verl.experimental.reward_loop.reward_loop:RewardLoopWorker.compute_score": Phase("reward"),
    "verl.trainer.ppo.reward:_call_with_kwargs": rewards.SampleReward(),
    "verl.trainer.ppo.reward:_call_with_kwargs_async": rewards.SampleReward(),
}

ROWS: Rows = {
    "verl": version_of("verl"),
    **{target: optional(hook) for target, hook in _OLDER.items()},
    **_CONTROLLER,
    **_WORKERS,
    **verl_checkpoints.ROWS,
}
