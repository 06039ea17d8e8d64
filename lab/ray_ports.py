"""Tells the raylet its agents' ports beforehand. `make setup` has every interpreter of `.venv-verl` import this.

Otherwise the raylet aborts unless each agent has announced its port within 15 s, and on a busy machine their imports
take longer. No setting changes that limit, and no option of Ray's hands the raylet all four ports.
"""

import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType

_NAMES = ("metrics_agent_port", "metrics_export_port", "runtime_env_agent_port", "dashboard_agent_listen_port")
# Above those that the kernel hands out, and apart from those of a node that is still ending.
_PORTS = {name: port for port, name in enumerate(_NAMES, 61000 + os.getpid() % 1000 * len(_NAMES))}


class _Loader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        start_raylet, start_process = module.start_raylet, module.start_ray_process

        def with_listen_port(command: list[str], process_type: str, *args: object, **kwargs: object) -> object:
            if process_type == "raylet":
                command = [*command, f"--dashboard_agent_listen_port={_PORTS['dashboard_agent_listen_port']}"]
            return start_process(command, process_type, *args, **kwargs)

        vars(module).update(
            start_raylet=lambda *args, **kwargs: start_raylet(*args, **kwargs | _PORTS),
            start_ray_process=with_listen_port,
        )


class _Finder:
    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name == "ray._private.services" else None
        if spec and spec.origin:
            spec.loader = _Loader(name, spec.origin)
        return spec


sys.meta_path.insert(0, _Finder())
