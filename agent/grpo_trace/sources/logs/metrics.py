"""The steps and evaluations of a log, from the trainer's metric lines and its progress bar."""

import re
from collections import deque
from collections.abc import Iterable, Iterator
from heapq import merge

from msgspec.structs import replace

from grpo_trace.diagnosis.logs.curve import begins_again, is_non_finite
from grpo_trace.sources.logs.figures import is_rounded, rows_of
from grpo_trace.sources.logs.progress_bar import ProgressBar
from grpo_trace.sources.logs.row_formats import Figures, HandwrittenLines, Table, named_figures
from grpo_trace.sources.logs.rows import Row, figures_in, layout_of, rows_in, unclosed_row
from grpo_trace.sources.logs.step_numbers import MetricLine, Numbered, StepNumbers
from grpo_trace_model.logs import LoggedStep

_FINISHED = re.compile(r"""train_runtime['"]|Final validation metrics""")
_PLANNED = re.compile(r'Total (?:optimization |training )?steps(?: =|:) ([\d,]{1,11})|\n {1,4}"max_steps": (\d{1,9})')
_LOGGING_STEPS = re.compile(r"""logging_steps['"]?(?:[=:] ?| )(\d{1,6})(?:\.0)?(?![.\d])""")
_COUNT = re.compile(r"(\d{1,9})/(\d{1,9})")
_MOST_STEPS = 10**9
_FINISHES_KEPT = 256

Logged = tuple[tuple[LoggedStep, ...], tuple[LoggedStep, ...]]
"""Steps and evaluations."""


class Metrics:
    def __init__(self) -> None:
        self.bar = ProgressBar()
        self.step: int | None = None
        """The last that ended; 0 once the bar is drawn."""
        self.progressed_at = -1
        """The position at which `step` was first shown."""
        self.last_line_at = -1
        self.began_at = -1
        self.finished_at = -1
        self.restarted_at = -1
        self._planned: int | None = None
        self._logged = 0
        self._longest = 0.0
        self._has_figures = False
        """More than a finite loss, which is all that a notebook's table may show."""
        self._numbers = StepNumbers()
        self._table = Table()
        self._handwritten = HandwrittenLines()
        self._unclosed = ""
        self._finishes: deque[int] = deque(maxlen=_FINISHES_KEPT)
        """The positions of those that no recorded line follows yet."""

    @property
    def total_steps(self) -> int | None:
        return self.bar.total or self._planned

    def read(self, block: str, position: int) -> Logged:
        if self.last_line_at < 0 and (interval := _LOGGING_STEPS.search(block)):
            self._numbers.logging_steps = int(interval[1])
        if self.bar.total is None and "steps" in block and (planned := _PLANNED.search(block)):
            self._planned = int((planned[1] or planned[2]).replace(",", "") or 0)
        has_finish = "train_runtime" in block or "Final val" in block
        finishes = [position + found.start() for found in _FINISHED.finditer(block)] if has_finish else []
        self._finishes += finishes
        logged = self._recorded(self._numbered(block, position))
        if not self._has_figures:
            self._handwritten.read(block, position)
        if drawn := self.bar.read(block, position, self.last_line_at):
            self._reach(drawn[0], drawn[1], bool(self.step) and drawn[0] == 0)
        if finishes:
            self.finished_at = finishes[0]
        return logged

    def finish(self, length: int) -> Logged:
        """The lines that were still held back."""
        cut = self._dicts(self._unclosed, length - len(self._unclosed))
        numbered = [each for line in cut for each in self._number(line, self.bar.count)]
        if not self._has_figures:
            lines = (line for at, figures in self._handwritten.steps() for line in _lines(at, figures, is_short=True))
            numbered += [Numbered(line, self._own_step(line.row) or 0) for line in lines]
        latest = self.total_steps if self.bar.count else None
        logged = self._recorded([*numbered, *self._numbers.release(latest)])
        if self.step is None and (drawn := self.bar.guess()):
            self._reach(*drawn, is_restart=False)
        if self.finished_at > self.restarted_at and self.bar.count is None and self._numbers.last and self._planned:
            self.step = self._planned
        return logged

    def _numbered(self, block: str, position: int) -> Iterator[Numbered]:
        text, start = self._unclosed + block, position - len(self._unclosed)
        end = unclosed_row(text)
        self._unclosed = text[end:]
        others = merge(named_figures(block), self._table.read(block, position == 0), key=lambda found: found[0])
        lines = [line for at, figures in others for line in _lines(position + at, figures, is_rounded(figures))]
        searched = 0
        for line in merge(self._dicts(text[:end], start), lines, key=lambda line: line.position):
            self.last_line_at = line.position
            self._has_figures = self._has_figures or _has_figures(line.row)
            if (step := self._own_step(line.row)) is not None:
                yield Numbered(line, step)
                continue
            at = max(line.position - position, searched)
            yield from self._number(line, self.bar.count_before(block, searched, at))
            searched = at

    def _number(self, line: MetricLine, bar: int | None) -> Iterable[Numbered]:
        step = self._own_step(line.row)
        if step is not None:
            return [Numbered(line, step)]
        if self.began_at < 0:
            self.began_at = line.position
        return self._numbers.add(line, bar)

    def _dicts(self, text: str, position: int) -> Iterator[MetricLine]:
        layout = layout_of("")
        for start, line in rows_in(text, is_first=position == 0):
            is_short = "norm': '" in line[:80]
            if "eval_" in line or "train/" in line:
                yield from _lines(position + start, figures_in(line), is_short)
                continue
            if not layout.names and "rewards/" in line:
                layout = layout_of(line)
            row = layout.row(line)
            if row and (row.grad_norm is not None or row.reward is not None or row.learning_rate is not None):
                yield MetricLine(position + start, row, layout, False, is_short)

    def _own_step(self, row: Row) -> int | None:
        if count := _COUNT.fullmatch(row.steps or str(row.iteration).replace(" ", "")):
            self.bar.total = int(count[2])
            return int(count[1])
        step = row.global_step if row.step is None else row.step
        return step if step is not None and 0 <= step < _MOST_STEPS else None

    def _recorded(self, lines: Iterable[Numbered]) -> Logged:
        steps, evaluations = [], []
        for line, number, is_counted in lines:
            step = _logged_step(line, number, is_counted, self._truncated(line.row))
            if line.is_evaluation:
                evaluations.append(step)
                continue
            while self._finishes and self._finishes[0] < line.position:
                self._finishes.popleft()
                step = replace(step, follows_a_finish=True)
            steps.append(step)
            self._reach(number, line.position, not step.is_history and begins_again(self._logged, number))
            if not step.is_history:
                self._logged = number
        return tuple(steps), tuple(each for each in evaluations if each.reward is not None or each.reward_names)

    def _truncated(self, row: Row) -> float | None:
        """Old trainers do not log it. But a mean length is a round number, and the longest yet, only at the limit."""
        logged = _first(row.truncated, row.response_clip_ratio)
        length = row.completion_length
        if logged is not None or not length:
            return logged
        self._longest = max(self._longest, length)
        return 1.0 if length == self._longest and (length % 64 == 0 or length % 100 == 0) else None

    def _reach(self, step: int, position: int, is_restart: bool) -> None:
        """A buffered metric line may be flushed after bars that are ahead of it."""
        if self.began_at < 0:
            self.began_at = position
        if is_restart:
            self.restarted_at = position
        if is_restart or self.step is None or step > self.step:
            self.step, self.progressed_at = step, max(position, self.progressed_at)


def _lines(position: int, figures: Figures, is_short: bool) -> Iterator[MetricLine]:
    for row, layout, is_evaluation in rows_of(figures):
        if is_evaluation or row.loss is not None or row.grad_norm is not None or row.reward is not None:
            yield MetricLine(position, row, layout, is_evaluation, is_short)


def _has_figures(row: Row) -> bool:
    return row.reward is not None or row.grad_norm is not None or is_non_finite(row.loss)


def _first(*figures: float | None) -> float | None:
    for figure in figures:
        if figure is not None:
            return figure
    return None


def _logged_step(line: MetricLine, number: int, is_counted: bool, truncated: float | None) -> LoggedStep:
    row, layout = line.row, line.layout
    return LoggedStep(
        number,
        row.loss,
        row.grad_norm,
        row.kl,
        row.reward,
        # With some settings `reward_std` is that of the whole batch.
        0.0 if row.frac_reward_zero_std == 1 else row.reward_std,
        truncated,
        layout.names,
        layout.means(row),
        line.is_rounded,
        is_counted,
        row.step is not None,
        flat_share=row.frac_reward_zero_std,
        entropy=_first(row.entropy, row.entropy_mean),
        length=_first(row.length, row.completion_length),
        clipped=_first(row.clipped, row.clip_ratio, row.cispo_clip_ratio),
        learning_rate=row.learning_rate,
    )
