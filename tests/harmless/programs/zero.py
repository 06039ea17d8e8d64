"""DeepSpeed's three stages, with gradient checkpointing."""

import functools

import deepspeed
import ranks
import torch
import zero_on_gloo  # noqa: F401
from torch.utils.checkpoint import checkpoint


def train(stage):
    model = ranks.Model()
    model.blocks = functools.partial(checkpoint, model.blocks, use_reentrant=True)
    config = {
        "train_micro_batch_size_per_gpu": 1,
        "gradient_accumulation_steps": 2,
        "gradient_clipping": 1.0,
        "zero_optimization": {"stage": stage, "reduce_bucket_size": 1000, "allgather_bucket_size": 1000},
    }
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.1)
    engine, *_ = deepspeed.initialize(model=model, optimizer=optimizer, config=config)
    losses = []
    for row in ranks.rows()[engine.global_rank :: 2]:
        loss = engine(**row)["loss"]
        engine.backward(loss)
        engine.step()
        losses.append(loss.item().hex())
    engine.save_checkpoint(f"stage-{stage}")
    ranks.write(stage, losses, engine.get_global_grad_norm())


ranks.run(lambda: [train(stage) for stage in (1, 2, 3)])
