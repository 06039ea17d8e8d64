"""Keeps the raylet from waiting for its agents' ports. `make setup` has every interpreter of `.venv-verl` import this.

The raylet aborts unless each agent has announced its port within 15 s, and on a busy machine their imports take
longer. No setting changes that limit, and no option of Ray's hands the raylet all four ports.
"""

import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType

# Above those that the kernel hands out, and apart from those of a node that is still ending.
_PORT = 61000 + os.getpid() % 2000 * 2
_PORTS = {"runtime_env_agent_port": _PORT, "dashboard_agent_listen_port": _PORT + 1}
# With -1 nothing sends metrics, as in a Ray without its extras.
_RAYLET_FLAGS = ("--metrics-agent-port=-1", "--metrics_export_port=-1", f"--dashboard_agent_listen_port={_PORT + 1}")


class _Loader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        raylet, process = module.start_raylet, module.start_ray_process

        def start_raylet(*args: object, **kwargs: object) -> object:
            return raylet(*args, **kwargs | _PORTS)

        def start_ray_process(command: list[str], process_type: str, *args: object, **kwargs: object) -> object:
            flags = _RAYLET_FLAGS if process_type == "raylet" else ()
            return process([*command, *flags], process_type, *args, **kwargs)

        vars(module).update(start_raylet=start_raylet, start_ray_process=start_ray_process)


class _Finder:
    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name == "ray._private.services" else None
        if spec and spec.origin:
            spec.loader = _Loader(name, spec.origin)
        return spec


sys.meta_path.insert(0, _Finder())
