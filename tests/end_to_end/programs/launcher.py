"""Starts its arguments as two ranks, each in a session of its own. Like `swift`, it passes no signal on."""

import os
import subprocess
import sys

ranks = [
    subprocess.Popen(
        sys.argv[1:],
        env={**os.environ, "RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": "2"},
        start_new_session=True,
    )
    for rank in "01"
]
sys.exit(max([abs(rank.wait()) for rank in ranks]))
