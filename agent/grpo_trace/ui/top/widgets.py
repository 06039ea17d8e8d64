"""The list of ranks, and the screen with one rank's stack. They are given `Text`, so nothing is read as markup."""

from typing import ClassVar

from rich.text import Text
from textual import events
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import VerticalScroll
from textual.screen import Screen
from textual.widget import Widget
from textual.widgets import Static
from wcwidth import clip, ljust, width

from grpo_trace.console import inert
from grpo_trace.i18n import tr
from grpo_trace.ui.stacks import latest_sample, owner, short_file, stack_view
from grpo_trace.ui.top import text as top_text
from grpo_trace.ui.top.snapshot import RankRow, Snapshot
from grpo_trace_model.findings import Finding

_TONES = {"bad": "bold red", "odd": "yellow", "plain": "", "quiet": "dim"}
_OWNERS = {"user": "bold", "framework": "", "library": "dim"}
_WHEEL_ROWS = 3


class RankList(Widget, can_focus=True):
    """Only the rows in view are formatted. Until a key is pressed the cursor stays on top, and then with its rank."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("up,k", "move(-1)"),
        Binding("down,j", "move(1)"),
        Binding("left", "pan(-20)"),
        Binding("right", "pan(20)"),
        Binding("pageup", "turn(-1)"),
        Binding("pagedown", "turn(1)"),
        Binding("home", "move(-1000000)"),
        Binding("end", "move(1000000)"),
    ]

    def __init__(self, snapshot: Snapshot) -> None:
        super().__init__()
        self.by_rank = False
        self._snapshot, self._rows = snapshot, snapshot.rows
        self._cursor = self._first = self._left = 0
        self._chosen: tuple[str, int] | None = None

    @property
    def selected(self) -> RankRow | None:
        return self._rows[self._cursor] if self._rows else None

    def show(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._rows = sorted(snapshot.rows, key=lambda each: each.identity) if self.by_rank else snapshot.rows
        self._cursor = next((place for place, each in enumerate(self._rows) if each.identity == self._chosen), 0)
        self.refresh()

    def render(self) -> Text:
        room = max(self.size.height - 1, 1)
        # Scroll no more than keeps the cursor in view and the screen full.
        self._first = min(self._first, self._cursor, len(self._rows) - room)
        self._first = max(self._first, self._cursor - room + 1, 0)
        rows = self._rows[self._first : self._first + room]
        header, *lines = top_text.table(rows, self._snapshot)
        overhang = max(map(width, (header, *lines))) - self.size.width
        self._left = max(min(self._left, overhang), 0)
        shown = [self._fitted(header, "bold underline")]
        for place, (row, line) in enumerate(zip(rows, lines, strict=True), self._first):
            shown.append(self._fitted(line, _TONES[row.tone] + (" reverse" if place == self._cursor else "")))
        return Text("\n").join(shown)

    def _fitted(self, row: str, style: str) -> Text:
        return Text(ljust(clip(row, self._left, self._left + self.size.width), self.size.width), style)

    def action_pan(self, columns: int) -> None:
        self._left += columns
        self.refresh()

    def action_move(self, rows: int) -> None:
        if self._rows:
            self._cursor = min(max(self._cursor + rows, 0), len(self._rows) - 1)
            self._chosen = self._rows[self._cursor].identity if self._cursor else None
            self.refresh()

    def action_turn(self, pages: int) -> None:
        self.action_move(pages * max(self.size.height - 2, 1))

    def on_click(self, event: events.Click) -> None:
        self.action_move(self._first + max(event.y - 1, 0) - self._cursor)

    def on_mouse_scroll_up(self) -> None:
        self.action_move(-_WHEEL_ROWS)

    def on_mouse_scroll_down(self) -> None:
        self.action_move(_WHEEL_ROWS)


class StackScreen(Screen[None]):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape,enter,s", "dismiss")]

    def __init__(self, row: RankRow, snapshot: Snapshot) -> None:
        super().__init__()
        self._identity = row.identity
        self._text = Static(stack_of(row, snapshot), id="stack")

    def compose(self) -> ComposeResult:
        yield VerticalScroll(self._text)
        yield Static(Text(tr("top.keys.stack")), classes="keys")

    def show(self, snapshot: Snapshot) -> None:
        for row in snapshot.rows:
            if row.identity == self._identity:
                self._text.update(stack_of(row, snapshot))


def stack_of(row: RankRow, snapshot: Snapshot) -> Text:
    text = Text()
    title = tr("top.stack.title", rank=row.rank, pid=row.process.pid, node=row.process.node)
    if not row.process.has_rank:
        title = tr("top.stack.worker_title", pid=row.process.pid, node=row.process.node)
    text.append(inert(tr("role.summary", role=row.role, what=title) if row.role else title), "bold")
    sample = latest_sample(row.process)
    if sample is None:
        return text.append("\n\n" + tr("page.stack.none"))
    age = max(snapshot.last_heard + snapshot.age - sample.time, 0.0)
    text.append("  " + tr("top.stack.age", seconds=age), "dim")
    view = stack_view(sample, _finding_about(row, snapshot))
    for thread in view.threads:
        text.append("\n\n" + inert(thread.title), "cyan")
        for frame in thread.frames:
            is_named = frame == view.place
            line = f"{'>' if is_named else ' '} {frame.function}  {short_file(frame.file)}:{frame.line}"
            text.append("\n" + inert(line), "bold yellow" if is_named else _OWNERS[owner(frame)])
            source = view.sources.get((frame.file, frame.line))
            if source:
                text.append("\n      " + inert(source), "yellow" if is_named else "")
    return text


def _finding_about(row: RankRow, snapshot: Snapshot) -> Finding | None:
    """The open stall or crash that names a line of this rank."""
    for finding in snapshot.findings:
        is_fault = finding.status == "open" and finding.kind in ("stall", "crash")
        is_first = finding.ranks[:1] == (row.rank,) or finding.workers[:1] == ((row.process.node, row.process.pid),)
        if is_fault and finding.concerns(row.process.role) and is_first:
            return finding
    return None
