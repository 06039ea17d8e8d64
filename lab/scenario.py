"""What a scenario of the lab consists of."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path

from grpo_trace.demo.expected import Expected
from grpo_trace.demo.scorer import Behaviour, answers
from grpo_trace.demo.tiny_training import Command, free_port
from lab.cluster import TwoNodes

Job = Callable[[Path], AbstractContextManager[Command]]
"""Given the work folder, with the programs copied into it, gives the command. Meanwhile it may run a server."""
Confinement = Callable[[Path], AbstractContextManager[tuple[str, ...]]]


@dataclass(frozen=True)
class Scenario:
    name: str
    about: str
    job: Job
    expected: Expected | None
    """None for a healthy job."""
    scorer: Behaviour = answers
    stall_after: float | None = 6
    """None for the default limits. Of a healthy job, None says that its gaps in progress are longer than 6 s."""
    needs: tuple[str, ...] = ()
    """Of `swift`, `swift3`, `vllm`, `megatron`, `ray`, `verl`, `gcc`, `cgroup` and `root`.

    With `ray` or `verl`, all of it runs in a network namespace that has no way out."""
    times_out: bool = False
    """The job ends by itself, though the fault is no crash."""
    options: tuple[str, ...] = ()
    """Of `grpo-trace` itself."""
    confinement: Confinement = lambda _: nullcontext(())
    nodes: TwoNodes | None = None
    """For a fault between nodes."""


def torchrun(program: str, *arguments: str, ranks: int = 2, options: tuple[str, ...] = ()) -> Job:
    @contextmanager
    def job(work: Path) -> Iterator[Command]:
        launcher = (sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}")
        address = ("--master-addr=127.0.0.1", f"--master-port={free_port()}")
        environment = {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": ""}
        yield Command((*launcher, *address, *options, str(work / f"{program}.py"), *arguments), environment)

    return job


@contextmanager
def when(condition: Callable[[], bool], act: Callable[[], None]) -> Iterator[None]:
    """For a fault that comes from outside the job."""
    over = threading.Event()

    def watch() -> None:
        while not over.wait(0.2):
            if condition():
                act()
                return

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        over.set()
