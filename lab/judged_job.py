"""Real ms-swift with three rewards and a judge over HTTP, and that trainer's own log to check our figures against."""

import json
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from grpo_trace.demo.tiny_training import Command, Swift, training_command

PLUGIN = Path(__file__).with_name("programs") / "swift_judge.py"


class _Judge(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        question = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        time.sleep(question["seconds"])
        letters = sum(character.isascii() and character.isalpha() for character in question["text"])
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(letters / max(len(question["text"]), 1)).encode())

    def log_message(self, *_: object) -> None:
        pass


class _Server(ThreadingHTTPServer):
    request_queue_size = 128


@contextmanager
def judged_job(
    swift: Swift,
    model: Path,
    work: Path,
    steps: int,
    judge_seconds: float,
    slowness: Sequence[str] = (),
    extra: Sequence[str] = (),
) -> Iterator[Command]:
    rewards, flags = ("judge", "brevity", "vowels"), ("--reward_weights", "1", "0.5", "0.25", *extra)
    command = training_command(swift, work, model=model, plugins=[PLUGIN], rewards=rewards, steps=steps, extra=flags)
    with _Server(("127.0.0.1", 0), _Judge) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        variables = {
            "JUDGE_URL": f"http://127.0.0.1:{server.server_port}/score",
            "JUDGE_SECONDS": str(judge_seconds),
            "SLOWNESS": " ".join(slowness),
        }
        try:
            yield Command(command.argv, command.environment | variables)
        finally:
            server.shutdown()


def logged(work: Path, key: str) -> list[dict[str, Any]]:
    """The lines of the trainer's log that have this key."""
    [log] = work.glob("out/*/logging.jsonl")
    return [line for line in map(json.loads, log.read_text().splitlines()) if key in line]
