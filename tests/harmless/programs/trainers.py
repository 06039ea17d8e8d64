"""transformers' Trainer, whose model the probe hooks, with each way to compile, checkpoint and shard that model."""

import functools

import plain_loops
import ranks
import torch
import transformers
from torch.distributed import fsdp
from torch.utils import checkpoint
from transformers import Trainer, TrainingArguments


def compiled_model(model):
    return ranks.whole(model)


def compiled_forward(model):
    model.forward = ranks.whole(model.forward)


def compiled_with_breaks(model):
    for layer in model.layers:
        layer.register_forward_pre_hook(lambda *_: torch._dynamo.graph_break())
    model.forward = torch.compile(model.forward, backend=ranks.backend)


def compiled_layers(model):
    for layer in model.layers:
        layer.compile(backend=ranks.backend, fullgraph=True)


def compiled_function(model):
    function = ranks.whole(ranks.Model.blocks)
    model.blocks = lambda hidden: function(model, hidden)


def checkpointed(model, **options):
    model.blocks = functools.partial(checkpoint.checkpoint, model.blocks, **options)


def reentrant(model):
    checkpointed(model, use_reentrant=True)


def not_reentrant(model):
    checkpointed(model, use_reentrant=False)


def selective(model):
    """What each sum gave is handed back by its place in the order of sums."""
    contexts = functools.partial(checkpoint.create_selective_checkpoint_contexts, [torch.ops.aten.sum.default])
    for layer in model.layers:
        layer.register_forward_pre_hook(lambda _, inputs: inputs[0] * inputs[0].cos().sum())
    checkpointed(model, use_reentrant=False, context_fn=contexts)


def fsdp1(model):
    policy = fsdp.wrap.ModuleWrapPolicy({ranks.Block})
    return fsdp.FullyShardedDataParallel(model, auto_wrap_policy=policy, device_id=torch.device("cpu"))


def fsdp1_with_original_parameters(model):
    return fsdp.FullyShardedDataParallel(model, device_id=torch.device("cpu"), use_orig_params=True)


def fsdp2(model):
    not_reentrant(model)
    for module in (*model.layers, model):
        fsdp.fully_shard(module)


class Recording(Trainer):
    def training_step(self, *args, **kwargs):
        loss = super().training_step(*args, **kwargs)
        self.losses.append(loss.item().hex())
        return loss


def train(prepare):
    model = ranks.Model()
    if (wrapper := prepare(model)) is not None:
        model = wrapper
    arguments = TrainingArguments(
        "out",
        use_cpu=True,
        max_steps=ranks.STEPS,
        per_device_train_batch_size=2,
        learning_rate=0.1,
        max_grad_norm=0,
        save_strategy="no",
        logging_strategy="no",
        remove_unused_columns=False,
        ddp_find_unused_parameters=False,
        dataloader_pin_memory=False,
        disable_tqdm=True,
        report_to=[],
    )
    trainer = Recording(model, arguments, train_dataset=ranks.rows())
    trainer.remove_callback(transformers.PrinterCallback)
    trainer.losses = []
    if "fsdp" in prepare.__name__:  # accelerate shards only on an accelerator, and would add DDP.
        trainer.accelerator.prepare_model = lambda model, **_: model
    with ranks.compiling() as compiled:
        trainer.train()
    ranks.write(prepare.__name__, trainer.losses, compiled)


def work():
    plain_loops.work()
    compiled = (compiled_model, compiled_forward, compiled_function, compiled_layers, compiled_with_breaks)
    for prepare in (*compiled, reentrant, not_reentrant, selective, fsdp1, fsdp1_with_original_parameters, fsdp2):
        train(prepare)


ranks.run(work)
