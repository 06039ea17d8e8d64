"""`--on-stall kill`: the last of the evidence, and then the end of the job."""

import contextlib
import time
from collections.abc import Sequence
from pathlib import Path

from grpo_trace.agent.supervisor.ending import LEFTOVERS_GRACE_SECONDS, end_job, grace_seconds
from grpo_trace.agent.supervisor.process_trees import ProcessTrees
from grpo_trace.console import say
from grpo_trace.i18n import tr
from grpo_trace.sources.run_settings import Runtime
from grpo_trace_collectors import process
from grpo_trace_collectors.ras import ask_ras
from grpo_trace_model.observations import ProcessSeen

_RAS_ADDRESS = "localhost:28028"
_RAS_SECONDS = 5.0
# The sidecars were told to save their recorders' dumps a moment ago.
_DUMP_SECONDS = 1.0


def kill_job(runtime: Runtime, folder: Path, ranks: Sequence[ProcessSeen]) -> None:
    restarts = runtime.settings.options.restarts
    if restarts and runtime.killed.exists():  # the agent before us had begun, and the restart is due
        end_leftovers(runtime)
        return
    say(tr("restart.ending" if restarts else "kill.ending"))
    with contextlib.suppress(OSError):  # at once, since another node's kill may end our ranks first
        runtime.killed.touch()
    time.sleep(_DUMP_SECONDS)
    _save_ras(folder, ranks)
    end_job(ProcessTrees(runtime, runtime.settings).tops(), grace_seconds(runtime.settings.options))


def end_leftovers(runtime: Runtime) -> None:
    end_job(ProcessTrees(runtime, runtime.settings).tops(), LEFTOVERS_GRACE_SECONDS)


def _save_ras(folder: Path, ranks: Sequence[ProcessSeen]) -> None:
    """A query can crash a job, so it is made only now, and only where one of our own ranks would answer it."""
    for rank in ranks:
        address = dict(rank.variables).get("NCCL_RAS_ADDR", _RAS_ADDRESS)
        if address.rpartition(":")[2] in map(str, process.listening_ports(rank.pid)):
            answer = ask_ras(address, _RAS_SECONDS)
            with contextlib.suppress(OSError):
                if isinstance(answer, str):
                    (folder / "ras.txt").write_text(answer, encoding="utf-8")
            return
