"""The requests that a rollout server handles."""

from __future__ import annotations

import sys

from grpo_trace_probe import calls, failures
from grpo_trace_probe.hooks import Watch, argument
from grpo_trace_probe.inspector import server
from grpo_trace_probe.layout import SERVING
from grpo_trace_probe.training import TRAINING
from grpo_trace_probe.wrapping import Hook, patch

TYPE_CHECKING = False
if TYPE_CHECKING:
    from grpo_trace_probe.wrapping import Arguments, Keywords


class _Serving(Hook):
    """For an ASGI application's `__call__`."""

    def begin(self, args: Arguments, kwargs: Keywords) -> calls.Call | None:
        from grpo_trace_probe.redact import redact_url

        scope = argument(args, kwargs, 1, "scope")
        if scope["type"] != "http":
            return None
        TRAINING.end_start_up()
        return calls.begin(SERVING, f"{scope['method']} {redact_url(scope['path'])}")

    def end(self, state: calls.Call, result: object) -> None:
        # Answering a health check is no work.
        state.close(0 < state.status < 400 and not state.name.startswith(b"GET "))

    def fail(self, state: calls.Call, error: BaseException) -> None:
        try:
            failures.raised(error, "phase")
        finally:
            state.close(False, calls.name_of(error))


def _replying(args: Arguments, kwargs: Keywords) -> None:
    call = calls.innermost()
    if call is not None and call.kind == SERVING:
        call.status = int(args[0].status_code) % 1000


_ROWS = {
    "starlette.applications:Starlette.__call__": _Serving(),
    "starlette.responses:Response.__call__": Watch(before=_replying),
    "uvicorn.server:Server.startup": Watch(after=lambda *_: TRAINING.end_start_up()),
}


def watch(*_: object) -> None:
    """Only in a rollout server: other servers in the job are none of our business."""
    server.start()
    for target, hook in _ROWS.items():
        module, _separator, path = target.partition(":")
        patch(sys.modules.get(module), path, hook, target)
