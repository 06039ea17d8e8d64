"""A scenario's job as two nodes, each under its own `grpo-trace`."""

import contextlib
import shutil
import sys
from dataclasses import dataclass
from typing import Literal

import psutil

from grpo_trace.agent.supervisor import entry
from grpo_trace.demo.tiny_training import Command
from lab.network import Machine

_RANKS_FLAG = "--nproc-per-node="
_SKEW_SECONDS = 300
WITH_A_WRONG_CLOCK = (
    *(sys.executable, "-c"),
    f"import time; now = time.time; time.time = lambda: now() + {_SKEW_SECONDS}\n"
    "from grpo_trace.cli.main import main; main()",
)
"""`grpo-trace`, on a node whose wall clock is minutes ahead. All its processes take their time from this one."""


@dataclass(frozen=True)
class TwoNodes:
    is_apart: bool = False
    """In network namespaces, and not on the loopback."""
    node_ranks: tuple[int, int] = (0, 1)
    nodes: int = 2
    shares_run_dir: bool = False
    interface: str = ""
    """What gloo is told to use, if not the right one."""
    failures: tuple[Literal["cut", "killed"], ...] = ()
    """What happens to the second node, once a rank has made the file `cue`."""
    is_cluster: bool = False
    """Each is a node of a Ray cluster, and the job's command is a driver on the first."""


def ranks_of(command: Command) -> int | None:
    """None for a command that cannot be split."""
    if any(word.startswith("--nnodes") for word in command.argv):
        return None
    flags = [word.removeprefix(_RANKS_FLAG) for word in command.argv if word.startswith(_RANKS_FLAG)]
    ranks = int(flags[0] if flags else command.environment.get("NPROC_PER_NODE", 1))
    return ranks if ranks > 1 else None


def split(command: Command, layout: TwoNodes, machines: tuple[Machine, Machine]) -> tuple[Command, Command]:
    ranks = ranks_of(command)
    if ranks is None:
        raise NotSplittableError

    def share(place: int, here: int) -> Command:
        node_rank, master = layout.node_ranks[place], machines[0].address
        interface = layout.interface or machines[place].interface
        environment = {**command.environment, "GLOO_SOCKET_IFNAME": interface}
        if "NPROC_PER_NODE" in environment:
            told = {"NPROC_PER_NODE": here, "NNODES": layout.nodes, "NODE_RANK": node_rank, "MASTER_ADDR": master}
            return Command(command.argv, environment | {name: str(value) for name, value in told.items()})
        flags = {
            f"{_RANKS_FLAG}{ranks}": (f"{_RANKS_FLAG}{here}", f"--nnodes={layout.nodes}", f"--node-rank={node_rank}"),
            "--master-addr=127.0.0.1": (f"--master-addr={master}",),
        }
        return Command(tuple(new for word in command.argv for new in flags.get(word, (word,))), environment)

    return share(0, ranks // 2), share(1, ranks - ranks // 2)


class NotSplittableError(Exception):
    pass


def kill_node(supervisor: int) -> None:
    """All its processes at one stroke, as when a container is taken away."""
    with contextlib.suppress(psutil.Error):
        top = psutil.Process(supervisor)
        members, runtimes = [top, *top.children(recursive=True)], []
        for member in members:
            with contextlib.suppress(psutil.Error):
                member.suspend()
                words = member.cmdline()
                runtimes += words[-1:] if words[2:4] == [entry.__file__, "agent"] else []
        for member in members:
            with contextlib.suppress(psutil.Error):
                member.kill()
        for runtime in runtimes:
            shutil.rmtree(runtime, ignore_errors=True)
