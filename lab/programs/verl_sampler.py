"""A replay buffer whose batches have one order. verl's own has that of their arrival, which changes the sums."""

from typing import Any

import transfer_queue
from verl.trainer.ppo.v1.replay_buffer import ReplayBuffer


class InOrder(ReplayBuffer):  # type: ignore[misc]
    def sample(self, global_steps: int, partition_id: str, batch_size: int) -> tuple[Any, Any]:
        batch, metrics = super().sample(global_steps=global_steps, partition_id=partition_id, batch_size=batch_size)
        data = transfer_queue.kv_batch_get(keys=batch.keys, partition_id=partition_id, select_fields=["input_ids"])
        rows = [row.tolist() for row in data["input_ids"].unbind()]
        batch.reorder(sorted(range(len(rows)), key=rows.__getitem__))
        return batch, metrics
