"""An ms-swift plugin with each kind of reward, and a scheduler of two turns."""

import os

import aiohttp
import requests

try:
    from swift.rewards import ORM, orms
    from swift.rollout.multi_turn import MultiTurnScheduler, multi_turns
except ImportError:
    from swift.plugin import ORM, orms
    from swift.plugin.multi_turn import MultiTurnScheduler, multi_turns


class Remote(ORM):
    def __call__(self, completions, **kwargs):
        requests.post(os.environ["SCORER"] + "/200/sync", json=completions, timeout=60)
        return [sum(text.encode()) % 7 / 7 for text in completions]


class Awaited(ORM):
    async def __call__(self, completions, **kwargs):
        async with aiohttp.ClientSession() as session:
            await session.post(os.environ["SCORER"] + "/200/async")
        return [0.5, None, float("nan"), 1][: len(completions)]


class TwoTurns(MultiTurnScheduler):
    def check_finished(self, infer_request, response_choice, current_turn):
        return current_turn >= 2

    def step(self, infer_request, response_choice, current_turn):
        infer_request.messages.append({"role": "user", "content": "Again."})
        return {"infer_request": infer_request}


orms.update(remote=Remote, awaited=Awaited)
multi_turns["two_turns"] = TwoTurns
