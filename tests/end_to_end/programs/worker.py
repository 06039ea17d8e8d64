"""A rank without torch. It works until the file `finish` exists; the last rank hangs while `hang` does."""

import os
import sys
import threading
import time
import urllib.request
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

RANK = int(os.environ.get("RANK", 0))
IS_LAST = int(os.environ.get("WORLD_SIZE", 1)) == RANK + 1


class Scorer(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_):
        pass


def hang():
    Path("hung").write_text(str(time.time()))
    while os.path.exists("hang"): time.sleep(0.5)  # the hang  # noqa: E701  # fmt: skip


if "--undumpable" in sys.argv:
    import ctypes

    ctypes.CDLL(None).prctl(4, 0, 0, 0, 0)

server = HTTPServer(("127.0.0.1", 0), Scorer)
threading.Thread(target=server.serve_forever, daemon=True).start()
Path(f"pid-{RANK}").write_text(str(os.getpid()))
while not os.path.exists("finish"):
    urllib.request.urlopen(f"http://127.0.0.1:{server.server_port}/score").close()
    time.sleep(0.1)
    if IS_LAST and os.path.exists("hang"):
        hang()
os.write(1, f"rank {RANK} finished\n".encode())
