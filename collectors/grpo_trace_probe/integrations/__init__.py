"""What the probe knows of each framework and library. No other part of the probe names one.

A hook table is a module with `ROWS`, which maps `module:function` to a hook. It is loaded when the job imports a
package or module that `TABLES` lists for it. A row for a module that the installed version lacks is never applied.
"""

import os

_FILES = sorted(os.listdir(os.path.join(os.path.dirname(__file__), "frameworks")))
FRAMEWORKS = tuple(file[:-3] for file in _FILES if file.endswith(".py") and not file.startswith("_"))

ENGINES = ("vllm",)
"""The rollout engines among them. Their processes are recorded even where a rank has started them."""

WORKER_SCRIPTS = ("/ray/_private/workers/default_worker.py",)
"""They run the job's actors and tasks, and are recorded too where a rank has started them."""

REMOTE_CALLS_MODULE = "ray._private.worker"
REMOTE_WAITS = {
    f"{REMOTE_CALLS_MODULE}:get_objects": (("object_refs",), "timeout"),
    f"{REMOTE_CALLS_MODULE}:wait": (("ray_waitables", "object_refs"), "timeout"),
    "ray.util.placement_group:_call_placement_group_ready": ((), "timeout_seconds"),
}
"""The functions that wait for remote calls. Each has the names that its references have had, and its time limit's."""

COLLECTIVE_WRAPPERS = ("torch", "accelerate")
"""They call a collective only on behalf of their caller."""

READABLE_DEVICES = ("cpu", "cuda")
"""The types of device on which a tensor's bits can be viewed as integers."""

TABLES = {
    **{package: f"frameworks.{package}" for package in FRAMEWORKS},
    "aiohttp": "aiohttp",
    "asyncio.base_events": "standard",
    "concurrent.futures._base": "standard",
    "filelock": "libraries",
    "h11": "httpx",
    "http.client": "requests",
    "httpcore": "httpx",
    "httpcore2": "httpx",
    "httpx": "httpx",
    "httpx2": "httpx",
    "logging": "standard",
    "multiprocess": "standard",
    "multiprocessing": "standard",
    "requests": "requests",
    "signal": "standard",
    "subprocess": "standard",
    "threading": "standard",
    "tqdm": "libraries",
    "traceback": "standard",
    "urllib.request": "requests",
}
