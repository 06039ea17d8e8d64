"""Stands in for vLLM under verl: an async actor that samples with transformers. Its samples repeat from run to run."""

import asyncio
import time
import zlib
from collections import Counter
from types import SimpleNamespace
from typing import Any

import torch
import verl_faults
from transformers import AutoModelForCausalLM

SLOW_START_SECONDS, SLOW_ROLLOUT_SECONDS = 150, 300


class Server:
    def __init__(self, path: str, longest: int) -> None:
        if verl_faults.is_due("slow_start", 0):
            time.sleep(SLOW_START_SECONDS)
        self._model = AutoModelForCausalLM.from_pretrained(path).eval()
        self._longest, self._version = longest, 0
        self._requests: Counter[str] = Counter()

    async def load(self, weights: dict[str, Any], version: int) -> None:
        self._model.load_state_dict(weights)
        self._version = version

    async def generate(self, prompt_ids: list[int], sampling_params: dict[str, Any], **_: object) -> SimpleNamespace:
        request = repr((self._version, prompt_ids, sampling_params["temperature"]))
        self._requests[request] += 1
        seed = zlib.crc32(request.encode()) + self._requests[request]
        is_training = sampling_params["temperature"] > 0
        if is_training and verl_faults.is_due("slow_rollout", self._version + 1):
            await asyncio.sleep(SLOW_ROLLOUT_SECONDS)
        if is_training and verl_faults.is_due("server_hangs", self._version + 1):
            free_slot, loop = asyncio.Event(), asyncio.get_running_loop()
            verl_faults.on_release("server_hangs", lambda: loop.call_soon_threadsafe(free_slot.set))
            await free_slot.wait()
        torch.manual_seed(seed)
        return self._sample(prompt_ids, is_training)

    def _sample(self, prompt_ids: list[int], is_random: bool) -> SimpleNamespace:
        options = {"do_sample": is_random, "top_k": 0, "output_logits": True, "return_dict_in_generate": True}
        output = self._model.generate(torch.tensor([prompt_ids]), max_new_tokens=self._longest, **options)
        tokens = output.sequences[0, len(prompt_ids) :].tolist()
        chosen = zip(output.logits, tokens, strict=True)
        return SimpleNamespace(
            token_ids=tokens,
            log_probs=[logits[0].log_softmax(-1)[token].item() for logits, token in chosen],
            routed_experts=None,
            num_preempted=None,
            stop_reason="completed",
            extra_fields={"global_steps": self._version},
        )

    async def sleep(self) -> None:
        pass

    wake_up = clear_kv_cache = sleep
