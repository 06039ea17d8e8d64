"""An ms-swift reward that writes down its values. At step 3, rank 1's scorer is silent while the file `hang` exists."""

import json
import os

import requests
from swift.rewards import ORM, orms

RANK = os.environ.get("RANK")


class Letters(ORM):
    def __call__(self, completions, trainer_state, **columns):
        gate = "hang" if (RANK, trainer_state.global_step + 1) == ("1", 3) else "never"
        requests.post(os.environ["SCORER_URL"], data=os.path.abspath(gate))  # the hang
        scores = [sum(character.isascii() and character.isalpha() for character in text) / 16 for text in completions]
        with open(f"scores-{RANK}.jsonl", "a") as log:
            print(json.dumps(scores), file=log)
        return scores


orms["letters"] = Letters
