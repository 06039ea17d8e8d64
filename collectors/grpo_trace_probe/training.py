"""Where training stands: starting, at which step, or shutting down."""

from __future__ import annotations

from time import monotonic

from grpo_trace_probe import calls, events, journal, layout, roles


class Training:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.has_trainer = False
        """A table knows what the process runs, and so when its start-up ends."""
        self.is_engine = False
        """It belongs to a rollout engine, whose process group is not the job's."""
        self.trainer_counts_steps = False
        self.step = 0
        self.resumed_at = 0
        """The steps that a user's own loop had done before this process began."""
        self.optimizer_calls = 0
        self._deepest_turn = 0
        self._had_backward = False
        self._shutdown: calls.Call | None = None

    def expect_trainer(self) -> None:
        self.has_trainer = True
        roles.announce()
        journal.set_word(layout.TRAINS, True)

    def expect_controller(self, trainer: str) -> None:
        """It leads the steps, and other processes do their work."""
        self.expect_trainer()
        self.trainer_counts_steps = True
        events.facts(trainer=trainer, is_controller=True)

    def expect_server(self) -> None:
        self.has_trainer = True
        journal.set_word(layout.SERVES, True)

    def expect_engine(self, *_: object) -> None:
        self.is_engine = True

    def end_start_up(self) -> None:
        journal.set_word(layout.RUNNING, True)

    def begin_step(self, step: int, total: int = 0) -> None:
        if total > 0:
            journal.set_word(layout.TOTAL_STEPS, total + 1)
        if step == self.step:
            return
        is_first = not self.step
        self.step, self._deepest_turn = step, 0
        writer = journal.get()
        if writer is None:
            return
        from grpo_trace_probe.device import DEVICE
        from grpo_trace_probe.inspector import server

        if is_first:
            writer.grow()
            roles.announce()
        now = monotonic()
        follows_device = DEVICE.step_began(step, now)
        events.write("StepBegan", time=now, step=step, tokens=writer.words[layout.TOKENS], on_device=follows_device)
        writer.words[layout.STEP] = step + 1
        writer.words[layout.TRAINS] = writer.words[layout.RUNNING] = True
        server.start_if_threaded()

    def turn_ended(self, number: object, limit: object) -> None:
        if isinstance(number, int) and number > self._deepest_turn:
            self._deepest_turn = number
            events.write("Turned", number=number, is_bounded=isinstance(limit, int) and number <= limit)

    def backward_begins(self) -> None:
        self._had_backward = True
        if not self.step and not self.trainer_counts_steps:
            self.begin_step(self.resumed_at + 1)

    def optimizer_ended(self) -> None:
        journal.set_word(layout.TRAINS, True)
        if self._had_backward and not self.trainer_counts_steps:
            self._had_backward = False
            self.begin_step(self.step + 1)

    def begin_shutdown(self) -> None:
        if self._shutdown is None and journal.opened:
            self._shutdown = calls.begin(layout.PHASE, "shutdown")

    def cancel_shutdown(self) -> None:
        """A script can train more than once."""
        if self._shutdown is not None:
            self._shutdown.close(True)
            self._shutdown = None


TRAINING = Training()
