"""Three requests, and a loss made of their replies."""

import os
import sys
import urllib.request

import pacing


def score():
    return urllib.request.urlopen(os.environ["SCORER_URL"], b"never").status


pacing.wait_for("begin")
loss = score() / 7
if "--debug" in sys.argv:
    breakpoint()
loss += score()
loss += score()
os.write(1, f"{loss.hex()}\n".encode())
pacing.wait_for("finish")
