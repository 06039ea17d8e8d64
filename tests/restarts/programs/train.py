"""A rank without torch, whose weights are a hash of its steps. It tells the probe what a trainer's hooks would.

A file `orders/N-RANK-STEP-FAULT` makes that rank fail once, at that step or later. The lowest N comes first.
"""

import hashlib
import os
import signal
import socket
import sys
import threading
import time
import urllib.request
from pathlib import Path

from grpo_trace_probe import events
from grpo_trace_probe.training import TRAINING

RANK, WORLD_SIZE, LAUNCH = (int(os.environ[name]) for name in ("RANK", "WORLD_SIZE", "LAUNCH"))
STEPS, SAVE_EVERY = int(os.environ.get("STEPS", 20)), 5
MASTER = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
NAN = b"nan".ljust(16)


def meet():
    if RANK == 0:
        with socket.create_server(MASTER) as server:
            return [server.accept()[0] for _ in range(WORLD_SIZE - 1)]
    while True:
        try:
            return [socket.create_connection(MASTER)]
        except OSError:
            time.sleep(0.1)


def anyone(flag):
    """Our only collective."""
    if RANK:
        peers[0].sendall(bytes([flag]))
    answers = [peer.recv(1) for peer in peers]
    if b"" in answers:
        raise RuntimeError("[gloo/transport/tcp/pair.cc:534] Connection closed by peer [127.0.0.1]:29500")
    flag = flag or b"\1" in answers
    for peer in peers if RANK == 0 else ():
        peer.sendall(bytes([flag]))
    return flag


def take_order(step):
    for order in sorted(Path("orders").glob("*"))[:1]:
        _, rank, due, fault = order.name.split("-")
        if int(rank) == RANK and step >= int(due) and (fault != "torn_save" or step % SAVE_EVERY == 0):
            order.unlink()
            return fault
    return ""


def fail(fault):
    if fault == "deaf_hang":
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    if fault in ("hang", "deaf_hang"):
        threading.Event().wait()
    elif fault == "raise":
        raise RuntimeError("a kernel failed")
    elif fault in ("sigkill", "sigsegv", "sigstop"):
        os.kill(os.getpid(), getattr(signal, fault.upper()))


def report_update(step, is_nan, is_skipped):
    update = {"step": step, "number": step - first + 1, "ranks": WORLD_SIZE, "outcome": "applied", "loss": LAUNCH + 1.0}
    if is_nan or is_skipped:
        bad = {"non_finite": [{"tensor": "gradient", "real": 1}], "bad_gradient": True}
        update |= {**bad, "outcome": "applied" if is_nan else "skipped"}
    events.write("Update", **update)


def save(step, weights, is_torn):
    folder = Path("checkpoints", f"step-{step}-launch-{LAUNCH}")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / f"rank-{RANK}").write_bytes(b"" if is_torn else weights)
    fail("sigkill" if is_torn else "")
    anyone(False)
    if RANK == 0:
        with open("saved", "a") as log:
            log.write(f"{folder} {weights.hex()}\n")
        sys.grpo_trace_checkpoint(folder, step)


first, weights = 1, bytes(16)
if resume_from := os.environ.get("GRPO_TRACE_RESUME_FROM"):
    first, weights = int(Path(resume_from).name.split("-")[1]) + 1, Path(resume_from, f"rank-{RANK}").read_bytes()
peers = meet()
TRAINING.begin_step(first, STEPS)
for step in range(first, STEPS + 1):
    while step == 2 and os.path.exists("hold"):
        sys.grpo_trace_progress()
        time.sleep(0.05)
    sys.grpo_trace_progress()
    fault = take_order(step)
    fail(fault)
    if url := os.environ.get("TOY_SCORER"):
        urllib.request.urlopen(url, b"").close()
    time.sleep(float(os.environ.get("STEP_SECONDS", 0.05)))
    is_nan = anyone(fault == "nan") or weights == NAN
    weights = NAN if is_nan else hashlib.md5(weights + bytes([step % 256])).digest()
    report_update(step, is_nan, fault == "skipped_nan")
    TRAINING.begin_step(step + 1, STEPS)
    if step % SAVE_EVERY == 0:
        save(step, weights, fault == "torn_save")
Path(f"result-{RANK}").write_bytes(weights)
