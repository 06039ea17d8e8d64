import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from grpo_trace.diagnosis.consistency.replicas import Replicas
from grpo_trace_model.consistency import Fingerprint
from grpo_trace_probe.consistency import fingerprints
from grpo_trace_probe.consistency.fingerprints import ReplicatedWeights
from grpo_trace_probe.consistency.replicas import Replica

TYPES = (torch.float32, torch.bfloat16, torch.float16, torch.float8_e4m3fn, torch.uint8)
VIEWS = {
    "whole": lambda tensor: tensor,
    "misaligned, as in a flat buffer": lambda tensor: tensor[1:-2],
    "transposed": lambda tensor: tensor.view(32, 32).T,
    "scalar": lambda tensor: tensor[5],
}


class Holder:
    def __init__(self, weight):
        self.weight = weight


def sums_of(*weights):
    holders, reported = [Holder(weight) for weight in weights], []
    fingerprints.add_up(
        [Replica("weight", holder, ("weight",), False) for holder in holders], lambda *it: reported.append(it)
    )
    return reported


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
@pytest.mark.parametrize("dtype", TYPES)
def test_a_copy_has_the_same_sums_and_any_flipped_bit_changes_them(dtype, view):
    weight = (torch.rand(1024, generator=torch.Generator().manual_seed(0)) * 100).to(dtype)
    before = sums_of(view(weight))
    assert len(before) == 1
    assert sums_of(view(weight.clone())) == before
    for bit in range(8 * weight.element_size()):
        flipped = weight.clone()
        flipped.view(torch.uint8)[5 * weight.element_size() + bit // 8] ^= 1 << bit % 8
        assert sums_of(view(flipped)) != before


@pytest.mark.parametrize("change", [torch.neg, lambda weight: weight * 2, lambda weight: weight + 1])
def test_the_same_change_to_every_value_does_not_cancel_out(change):
    weight = torch.ones(4096, dtype=torch.bfloat16)
    assert sums_of(change(weight)) != sums_of(weight)


@pytest.mark.parametrize(("changed", "place"), [({0}, 1), ({2}, 3), ({0, 2}, None), ({0, 1, 2}, None)])
def test_a_parameter_is_named_only_when_it_alone_has_changed(changed, place):
    replicas = Replicas()
    for rank in range(3):
        ((layout, *sums),) = sums_of(*(torch.ones(8) + (rank == 1 and each in changed) for each in range(3)))
        replicas.add(rank, Fingerprint(1, "all", 3, 1, 0, layout, *sums))
    assert [(drift.vote.odd, drift.place) for drift in replicas.take_drifts()] == [((1,), place)]


def test_a_tensor_without_memory_is_not_read():
    offloaded = torch.ones(1 << 20)
    offloaded.untyped_storage().resize_(0)
    assert sums_of(offloaded, torch.ones(4, device="meta"), torch.eye(2).to_sparse(), torch.ones(0), None) == []


def test_nothing_is_copied_drawn_or_kept():
    made = []

    class Watching(TorchDispatchMode):
        def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
            result = operation(*args, **kwargs or {})
            made.append(0 if operation.is_view else result.numel())
            return result

    weight, state = torch.nn.Parameter(torch.ones(256, 256, dtype=torch.bfloat16)), torch.get_rng_state()
    with Watching():
        assert sums_of(weight, weight)
    assert max(made) == 2
    assert torch.equal(state, torch.get_rng_state())
    torch.utils.swap_tensors(weight, torch.nn.Parameter(torch.zeros(1)))  # It refuses a tensor that is referred to.


def test_a_large_frozen_base_is_read_whole_in_32_updates_and_what_trains_in_8(monkeypatch):
    holder, read = Holder(torch.empty(5 << 20, device="meta")), []
    replicas = [Replica(str(place), holder, ("weight",), place >= 8) for place in range(16)]
    monkeypatch.setattr(torch.distributed.distributed_c10d, "get_rank", lambda: 1)
    monkeypatch.setattr(fingerprints, "add_up", lambda part, use: read.extend(int(replica.name) for replica in part))
    replicated = ReplicatedWeights("group", [0, 1], replicas)
    for number in range(9, 41):
        replicated.fingerprint(number, number, is_bypassed=False)
    assert [read.count(place) for place in range(16)] == [4] * 8 + [1] * 8
