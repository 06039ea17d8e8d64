"""A rank without torch. It works until the file `finish` exists; the last rank's scorer is silent while `hang` does."""

import os
import sys
import threading
import time
import urllib.request
from pathlib import Path

RANK = int(os.environ.get("RANK", 0)) if "LOCAL_RANK" in os.environ else 0
IS_LAST = int(os.environ.get("WORLD_SIZE", 1)) == RANK + 1
GATE = os.fsencode(os.path.abspath("hang" if IS_LAST else "never"))

if "--undumpable" in sys.argv:
    import ctypes

    ctypes.CDLL(None).prctl(4, 0, 0, 0, 0)  # PR_SET_DUMPABLE
    threading.Thread(target=time.sleep, args=(600,), daemon=True).start()  # as every real rank has one


def score():
    urllib.request.urlopen(os.environ["SCORER_URL"], GATE).close()  # the hang


score()
Path(f"pid-{RANK}").write_text(str(os.getpid()))
while not os.path.exists("finish"):
    score()
    time.sleep(0.1)
os.write(1, f"rank {RANK} finished\n".encode())
