"""ms-swift 4.6 on Ray: a driver that rolls out and scores, Megatron in actors, and vLLM in actors of its own."""

from __future__ import annotations

from types import SimpleNamespace

from grpo_trace_probe import events, rewards
from grpo_trace_probe.consistency.settings import SETTINGS
from grpo_trace_probe.error_boundary import attempt
from grpo_trace_probe.hooks import Phase, PhaseByArgument, Watch, argument
from grpo_trace_probe.integrations import megatron_signals, swift_megatron, swift_turns
from grpo_trace_probe.signals import batches, grpo, rollouts
from grpo_trace_probe.training import TRAINING
from grpo_trace_probe.wrapping import patch

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from grpo_trace_probe.hooks import Rows
    from grpo_trace_probe.wrapping import Arguments, Keywords

_PACKAGE = "swift.ray.megatron"
_DRIVER = f"{_PACKAGE}.grpo_trainer:GRPOTrainer"
_WORKER = f"{_PACKAGE}.megatron_worker:MegatronWorker"
_SERVER = f"{_PACKAGE}.rollout.vllm_server:VllmServer"
_ENGINES = f"{_PACKAGE}.checkpoint_engine.manager:CheckpointEngineManager"
_WORKERS_PHASES = {
    "init_actor": "model_load",
    "init_teacher_model": "model_load",
    "compute_logps": "logprobs",
    "compute_ref_logps": "logprobs",
    "compute_teacher_logps": "logprobs",
    "compute_teacher_logits": "logprobs",
    "train_step": "update",
    "update_weights": "weight_sync",
    "finalize_generation": "offload",
    "offload_to_cpu": "offload",
    "reload_to_gpu": "offload",
}
"""By method. The driver is in the same phase while it waits for one."""


class _Driver(grpo.Family):
    """It has the samples of ms-swift's other GRPO trainers, and no loss."""

    def rank(self, trainer: Any) -> tuple[int, int]:
        return 0, 1

    def completions(self, args: Arguments, kwargs: Keywords) -> dict[str, Any]:
        turns = SimpleNamespace(multi_turn_scheduler=args[0]._multi_turn_scheduler)
        return grpo.FAMILIES["swift"].completions((turns, *args[1:]), kwargs)

    def sampling(self, trainer: Any) -> dict[str, object]:
        args = trainer.args
        own = {"engine": "vllm", "lora": args.tuner_type != "full", "resumed": not args.finetune}
        return {**grpo.FAMILIES["swift"].sampling(trainer), **own}


grpo.FAMILIES[_PACKAGE] = _Driver()


class _Steps:
    """A step begins as the update before it ends, since its rollout and its log-probs come first."""

    def __init__(self) -> None:
        self._total = 0

    def loop_begins(self, args: Arguments, kwargs: Keywords) -> None:
        self._total = int(argument(args, kwargs, 2, "train_iters"))
        self.counted(args, kwargs, argument(args, kwargs, 3, "iteration"))

    def counted(self, args: Arguments, kwargs: Keywords, done: int) -> None:
        if done < self._total:
            TRAINING.begin_step(int(done) + 1, self._total)


def _rewards_prepared(args: Arguments, kwargs: Keywords, result: object) -> None:
    trainer = args[0]
    rewards.watch(trainer)
    attempt("settings", lambda: SETTINGS.describe(vars(trainer.args)))
    patch(type(trainer), "score_completions", rollouts.SCORING, f"signals of {_DRIVER}.score_completions")
    patch(type(trainer), "_generate", batches.GENERATING, "dataset rows")
    attempt("dataset rows", batches.ROWS.watch, SimpleNamespace(train_dataset=trainer._data_info["train_dataset"]))


def _worker_begins(args: Arguments, kwargs: Keywords) -> None:
    TRAINING.expect_trainer()
    TRAINING.trainer_counts_steps = True


def _worker_set_up(args: Arguments, kwargs: Keywords, result: object) -> None:
    """Its GRPO loss is that of a trainer which has never been initialised."""
    trainer = getattr(args[0]._loss_fn, "_dummy", args[0]._loss_fn)
    events.facts(trainer=type(args[0]).__name__)
    patch(type(trainer), "forward_step", swift_megatron.FORWARD, f"{_PACKAGE}.loss.base:Loss.forward_step")
    if grpo.is_known(type(trainer)):
        attempt("learning signals", megatron_signals.watch_updates, type(trainer))
    _worker_stepped(args, kwargs, result)


def _worker_stepped(args: Arguments, kwargs: Keywords, result: object) -> None:
    trainer = args[0]._megatron
    if trainer.state.iteration < trainer.args.train_iters:
        swift_megatron.step_begins_in_4((trainer,), {})


_STEPS = _Steps()
_LOOP = Watch(_STEPS.loop_begins, lambda *_: TRAINING.begin_shutdown())

ROWS: Rows = {
    f"{_PACKAGE}.pipeline:MegatronRayPipeline.__init__": Watch(
        before=lambda args, _: TRAINING.expect_controller(type(args[0]).__name__)
    ),
    f"{_PACKAGE}.pipeline:MegatronRayPipeline._build_dataset": Phase("dataset"),
    f"{_PACKAGE}.pipeline:MegatronRayPipeline._init_rollout_replicas": Phase("model_load"),
    f"{_PACKAGE}.pipeline:MegatronRayPipeline._init_teacher_replicas": Phase("model_load"),
    f"{_PACKAGE}.worker_group:WorkerGroup.execute": PhaseByArgument(1, "method_name", _WORKERS_PHASES),
    f"{_PACKAGE}.driver_utils:extract_iteration": Watch(after=_STEPS.counted),
    f"{_PACKAGE}.base_trainer:BaseRayTrainer._distribute_to_replicas": Phase("rollout"),
    f"{_PACKAGE}.base_trainer:BaseRayTrainer._collate_for_workers": Phase("dataset"),
    f"{_PACKAGE}.base_trainer:BaseRayTrainer._maybe_log_completions": Phase("log"),
    f"{_PACKAGE}.gkd_trainer:GKDTrainer._train_loop": _LOOP,
    f"{_DRIVER}._train_loop": _LOOP,
    f"{_DRIVER}._prepare_rewards": Watch(after=_rewards_prepared),
    f"{_DRIVER}._prepare_multi_turn": Watch(
        after=lambda args, *_: swift_turns.watch_scheduler(args[0]._multi_turn_scheduler)
    ),
    f"{_DRIVER}._generate": Phase("rollout"),
    f"{_DRIVER}.score_completions": Phase("reward"),
    f"{_DRIVER}._dynamic_sampling": Phase("resample"),
    f"{_DRIVER}.encode_rollout_batch": Phase("dataset"),
    f"{_ENGINES}.sync_weights": Phase("weight_sync"),
    f"{_ENGINES}.sleep_rollout": Phase("offload"),
    f"{_ENGINES}.wake_up_rollout": Phase("offload"),
    **{f"{_WORKER}.{method}": Phase(phase) for method, phase in _WORKERS_PHASES.items()},
    f"{_WORKER}.init_actor": Phase("model_load", before=_worker_begins),
    f"{_WORKER}.setup": Watch(after=_worker_set_up),
    f"{_WORKER}.train_step": Phase("update", after=_worker_stepped),
    f"{_WORKER}.send_checkpoint_weights": Phase("weight_sync"),
    f"{_SERVER}.launch_server": Phase("model_load"),
    f"{_SERVER}.generate": Phase("rollout"),
    f"{_SERVER}.update_weights_ipc": Phase("weight_sync"),
    f"{_SERVER}.receive_checkpoint_weights": Phase("weight_sync"),
}
