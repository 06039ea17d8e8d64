"""Starts one of our own processes: `entry.py agent|sidecar|node ARGUMENT...`.

It runs isolated, with the supervisor's import path, so that neither the job's `sitecustomize` nor a module in its
working directory gets into ours.
"""

import importlib
import os
import sys

_IMPORT_PATH = "GRPO_TRACE_IMPORT_PATH"
_MAINS = {
    "agent": "grpo_trace.agent.main",
    "sidecar": "grpo_trace.sources.sidecar.main",
    "node": "grpo_trace.agent.cluster_node.main",
}


def command(role: str, *arguments: str) -> list[str]:
    return [sys.executable, "-I", __file__, role, *arguments]


def environment() -> dict[str, str]:
    return {**os.environ, _IMPORT_PATH: os.pathsep.join(path for path in sys.path if path)}


if __name__ == "__main__":
    sys.path += [path for path in os.environ[_IMPORT_PATH].split(os.pathsep) if path not in sys.path]
    try:
        importlib.import_module(_MAINS[sys.argv[1]]).main(*sys.argv[2:])
    except Exception as error:  # noqa: BLE001  # a traceback in the job's log would be taken for the job's
        from grpo_trace.console import describe_error, say

        say(f"the {sys.argv[1]} failed: {describe_error(error)}")
        os._exit(1)
