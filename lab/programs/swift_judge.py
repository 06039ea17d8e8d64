"""Three rewards for ms-swift, one of which asks a judge about each completion. `SLOWNESS` names what is made slow."""

import asyncio
import os
import random
import time
from typing import Any

import aiohttp
import requests
from swift.rewards import ORM, orms
from torch.optim.optimizer import register_optimizer_step_post_hook
from transformers import Trainer

SLOWNESS = os.environ.get("SLOWNESS", "").split()
URL, USUAL_SECONDS = os.environ["JUDGE_URL"], float(os.environ["JUDGE_SECONDS"])
RANK = int(os.environ.get("RANK", 0))
draws = random.Random(RANK)


def question(text: str) -> dict[str, Any]:
    """The judge takes as long as it is told to, so that every run has the same latencies."""
    is_late = draws.random() < 0.08 and "tail" in SLOWNESS
    return {"text": text, "seconds": USUAL_SECONDS * (10 if is_late else 1)}


class Judge(ORM):  # type: ignore[misc]
    def __call__(self, completions: list[str], **columns: object) -> list[float]:
        questions = [question(text) for text in completions]
        if "serial" in SLOWNESS:
            return [requests.post(URL, json=each).json() for each in questions]
        return asyncio.run(self.ask_all(questions))

    async def ask_all(self, questions: list[dict[str, Any]]) -> list[float]:
        async with aiohttp.ClientSession() as session:
            return await asyncio.gather(*(self.ask(session, each) for each in questions))

    async def ask(self, session: aiohttp.ClientSession, body: dict[str, Any]) -> float:
        async with session.post(URL, json=body) as reply:
            return float(await reply.json())


class Brevity(ORM):  # type: ignore[misc]
    def __call__(self, completions: list[str], **columns: object) -> list[float]:
        return [1 / (1 + len(text)) for text in completions]


class Vowels(ORM):  # type: ignore[misc]
    def __call__(self, completions: list[str], **columns: object) -> list[float]:
        return [sum(letter in "aeiou" for letter in text) / 8 for text in completions]


def save_to_a_slow_disk(trainer: Any, folder: str, save: Any = Trainer._save_optimizer_and_scheduler) -> None:
    if RANK == 0:
        time.sleep(8)
    save(trainer, folder)


orms.update(judge=Judge, brevity=Brevity, vowels=Vowels)
if "disk" in SLOWNESS:
    Trainer._save_optimizer_and_scheduler = save_to_a_slow_disk
if "rank" in SLOWNESS and RANK == 1:
    register_optimizer_step_post_hook(lambda *_: time.sleep(1.5))
