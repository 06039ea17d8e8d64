"""What the probe costs a process: per span, per request, and at start-up.

usage: python benchmarks/span_cost.py
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace

import grpo_trace_probe
from grpo_trace_collectors.journal import JournalReader
from grpo_trace_probe import journal
from grpo_trace_probe.hooks import Collective, Phase
from grpo_trace_probe.tables.requests import ROWS
from grpo_trace_probe.wrapping import Hook, wrap


def microseconds(action: Callable[[], object], times: int = 2000) -> float:
    """The best of many short rounds, which other load on the machine disturbs least."""
    return min(timeit.repeat(action, number=times, repeat=30)) / times * 1e6


def span(hook: Hook) -> float:
    def work() -> None:
        pass

    return microseconds(wrap(work, hook, "benchmark")) - microseconds(work)


def request() -> float:
    """The hooks that one POST through `requests` passes, with the network taken out."""
    prepared = SimpleNamespace(method="POST", url="http://scorer:8000/v1/score")
    reply = SimpleNamespace(status=200, status_code=200)

    def client(hooked: Callable[[Callable[..., object], str], Callable[..., object]]) -> Callable[[], object]:
        write = hooked(lambda connection: None, "http.client:HTTPConnection.send")
        read = hooked(lambda response: b"{}", "http.client:HTTPResponse.read")

        def exchange(session: object, request: object, timeout: float) -> object:
            write(None), write(None), read(reply), read(reply)
            return reply

        send = hooked(exchange, "requests.sessions:Session.send")
        return lambda: send(None, prepared, timeout=60)

    traced = client(lambda function, target: wrap(function, ROWS[target], target))
    return microseconds(traced, 500) - microseconds(client(lambda function, _: function), 500)


def poll(folder: str) -> float:
    """A state and a new event: what a sidecar pays four times a second."""
    reader, work = JournalReader(Path(folder), os.getpid()), wrap(int, Phase("log"), "benchmark")
    return microseconds(lambda: (work(), reader.state(), reader.events()), 20)


def start_up(folder: str) -> float:
    boot = str(Path(grpo_trace_probe.__file__).with_name("boot"))

    def seconds(variables: dict[str, str]) -> float:
        began = time.perf_counter()
        subprocess.run([sys.executable, "-c", "pass"], env=variables, check=True)
        return time.perf_counter() - began

    traced = {"PYTHONPATH": boot, "GRPO_TRACE_JOURNALS": folder}
    return statistics.median(seconds(traced) - seconds({}) for _ in range(40)) * 1e3


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        journal.begin(folder)
        print(f"a phase                     {span(Phase('log')):7.1f} us")
        print(f"a phase with a memory mark  {span(Phase('forward')):7.1f} us")
        print(f"a wait on a collective      {span(Collective('wait')):7.1f} us")
        print(f"a request                   {request():7.1f} us")
        print(f"a poll by the reader        {poll(folder):7.1f} us")
        print(f"starting Python             {start_up(folder):7.1f} ms")


if __name__ == "__main__":
    main()
