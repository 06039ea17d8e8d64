"""Reward functions in verl's form, which score one sample."""

import os

import requests


def ask_scorer(solution_str: str, **_: object) -> float:
    reply = requests.post(os.environ["SCORER_URL"], json={"rank": 0, "completions": [solution_str]})
    return float(reply.json()["scores"][0])


async def has_no_error(solution_str: str, **_: object) -> float:
    return float("Traceback" not in solution_str)
