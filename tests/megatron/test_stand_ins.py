"""The probe's Megatron hooks, in this process, on stand-ins with the shapes of both versions of ms-swift."""

import math
import sys
from types import SimpleNamespace

import pytest

from grpo_trace_probe import events, guards
from grpo_trace_probe.guards.stop import NonFiniteUpdateError
from grpo_trace_probe.integrations import megatron_guards, megatron_model, megatron_signals, swift_megatron
from grpo_trace_probe.integrations.frameworks import swift  # noqa: F401 - it says how to read that trainer
from grpo_trace_probe.signals.updates import UPDATES, Step


@pytest.fixture
def torch(monkeypatch):
    monkeypatch.setattr(UPDATES, "step", Step())
    monkeypatch.setattr(UPDATES, "guards", ())
    monkeypatch.setattr(megatron_guards, "_has_seen_a_norm", False)
    return pytest.importorskip("torch")


@pytest.mark.parametrize("major", [3, 4])
def test_masking_keeps_an_overflow_at_padding_out_of_the_loss_and_its_gradient(torch, major):
    class MegatronGRPOTrainer:
        __module__ = "swift.megatron.trainers.grpo_trainer"
        args = SimpleNamespace()
        model_forward = None

        def loss_func(self, output, data):
            batch = data if major == 3 else vars(data["grpo_batch"])
            ratio = (data.get("per_token_logps", output) - batch["old_per_token_logps"]).exp()
            return (ratio * batch["completion_mask"]).sum()

    def loss_and_gradient(old_at_padding):
        policy = torch.tensor([[-1.0, -2.0]], requires_grad=True)
        batch = {
            "completion_mask": torch.tensor([[1, 0]]),
            "old_per_token_logps": torch.tensor([[-1.5, old_at_padding]]),
        }
        data = {**batch, "per_token_logps": policy} if major == 3 else {"grpo_batch": SimpleNamespace(**batch)}
        loss = MegatronGRPOTrainer().loss_func(None if major == 3 else policy, data=data)
        return loss.item(), torch.autograd.grad(loss, policy)[0].tolist()

    healthy = loss_and_gradient(-2.0)
    assert math.isnan(loss_and_gradient(-100.0)[0])
    assert megatron_guards.watch_padding(MegatronGRPOTrainer()) is None
    assert loss_and_gradient(-100.0) == healthy


@pytest.fixture
def core(torch, monkeypatch):
    """One rank's gradient, with Megatron's check of it and an optimizer, under `--guard stop-on-nan`."""

    class Buckets:
        def __init__(self):
            self.buckets = [SimpleNamespace(grad_data=torch.ones(2))]

        def check_grads(self, error):
            raise RuntimeError(error)

    class MegatronOptimizer:
        def get_grad_norm(self):
            return float(buckets.buckets[0].grad_data.norm())

    class Chained(MegatronOptimizer):
        def step_with_ready_grads(self):
            return True

    buckets = Buckets()
    modules = {
        "optimizer.optimizer": SimpleNamespace(MegatronOptimizer=MegatronOptimizer),
        "distributed.param_and_grad_buffer": SimpleNamespace(_ParamAndGradBucketGroup=Buckets),
    }
    for name, module in modules.items():
        monkeypatch.setitem(sys.modules, f"megatron.core.{name}", module)
    megatron_guards.watch_gradients(None)
    return buckets, Chained()


def test_a_rank_with_a_bad_gradient_stops_only_at_the_norm_that_all_ranks_share(core):
    buckets, optimizer = core
    assert (optimizer.get_grad_norm(), optimizer.step_with_ready_grads()) == (pytest.approx(2**0.5), True)
    buckets.check_grads("found NaN in local grad norm for bucket #0")
    with pytest.raises(NonFiniteUpdateError):
        optimizer.get_grad_norm()


def test_the_guard_hides_no_other_error(core):
    with pytest.raises(RuntimeError, match="illegal memory access"):
        core[0].check_grads("CUDA error: an illegal memory access was encountered")


def test_an_optimizer_that_takes_no_norm_does_not_update_unguarded(core):
    with pytest.raises(guards.GuardUnavailableError, match="no norm"):
        core[1].step_with_ready_grads()


@pytest.mark.parametrize("module", ["swift.megatron.utils.megatron_lm_utils", "megatron.training.async_utils"])
def test_a_save_in_the_background_counts_only_once_it_is_finalized(monkeypatch, module):
    announced, saved, writing, saves = [], [], [], swift_megatron._Saves()
    queue = SimpleNamespace(get_num_unfinalized_calls=writing.__len__)
    monkeypatch.setitem(sys.modules, module, SimpleNamespace(_async_calls_queue=queue))
    monkeypatch.setattr(events, "write", lambda kind, time, path, step: saved.append((path, step)))
    monkeypatch.setattr(events, "facts", lambda background_save: announced.append(background_save))
    trainer = SimpleNamespace(args=SimpleNamespace(save="/out", async_save=True))
    for step in (3, 6):
        writing.append(step)
        saves.returned((trainer, step), {}, None)
    saves.finalized()
    assert (announced, saved, saves.are_unfinished()) == ([3, 6], [], True)
    writing.pop(0)
    saves.finalized()
    assert saved == [("/out/checkpoint-3", 3)]
    writing.pop(0)
    saves.finalized()
    assert (saved[1:], saves.are_unfinished()) == ([("/out/checkpoint-6", 6)], False)


def test_a_stages_weights_have_their_names_in_the_whole_model_and_experts_their_own_group(torch):
    layer = torch.nn.ModuleDict({name: torch.nn.Linear(1, 1, bias=False) for name in ("router", "experts")})
    layer.layer_number, layer.experts.weight.allreduce = 13, False
    stage = torch.nn.ModuleDict({"decoder": torch.nn.ModuleDict({"layers": torch.nn.ModuleList([layer])})})
    in_16_bits = torch.nn.ModuleDict({"module": stage})
    wrapper = SimpleNamespace(module=in_16_bits, dp_cp_group="dense", expt_dp_group="experts")
    assert [(group, replica.name) for group, replica in megatron_model.DataParallel().replicas(wrapper)] == [
        ("dense", "decoder.layers.12.router.weight"),
        ("experts", "decoder.layers.12.experts.weight"),
    ]
    assert megatron_model.blocks_of(in_16_bits) == {layer: "decoder.layers.12"}


@pytest.mark.parametrize(
    ("given", "kind", "is_chosen"),
    [
        ({"tuner_type": "full"}, "model", False),
        ({"tuner_type": "full", "ref_model": "/other"}, "model", True),
        ({"train_type": "full", "load": "/sft", "ref_load": "/sft", "ref_model": "/base"}, "model", False),
        ({"tuner_type": "lora", "ref_adapters": []}, "base", False),
        ({"train_type": "lora", "ref_adapter_load": "/sft"}, "adapter", False),
    ],
)
def test_the_reference_is_read_from_the_arguments_of_either_version(given, kind, is_chosen):
    trainer = SimpleNamespace(args=SimpleNamespace(model="/base", finetune=True, **given))
    assert megatron_signals._reference(trainer) == {"kind": kind, "is_chosen": is_chosen, "is_resumed": False}
