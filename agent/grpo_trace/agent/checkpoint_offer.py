"""Keeps the last good checkpoint of a user's own loop in a file, for ranks that the loop's own launcher restarts."""

import contextlib

from grpo_trace.diagnosis.checkpoints.state import CheckpointState
from grpo_trace.sources.run_settings import Runtime
from grpo_trace.store.layout import replace_file
from grpo_trace_model.checkpoints import Checkpoint
from grpo_trace_model.messages import encode
from grpo_trace_probe.checkpoints import LAST_GOOD_FILE


class CheckpointOffer:
    def __init__(self, runtime: Runtime) -> None:
        options = runtime.settings.options
        self._is_wanted = bool(options.resume or options.restarts)
        self._file = runtime.journals / LAST_GOOD_FILE
        self._offered: Checkpoint | None = None

    def update(self, state: CheckpointState) -> None:
        save = state.last_good() if self._is_wanted and not state.training else None
        checkpoint = save.checkpoint if save and save.checkpoint.way == "variable" else None
        if checkpoint != self._offered:
            self._offered = checkpoint
            with contextlib.suppress(OSError):
                replace_file(self._file, encode(checkpoint) if checkpoint else b"null")
