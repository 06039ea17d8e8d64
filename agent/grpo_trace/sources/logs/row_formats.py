"""Metrics that are not printed as a dict: lines of named figures, and tables. Each becomes a dict of texts."""

import re
from collections.abc import Iterator

Figures = dict[str, str]

_LONGEST = 1 << 16
# step:7 - actor/grad_norm:0.18 - critic/score/mean:0.5
_DASHED_STEP = re.compile(r"step:(?<![\w/]step:)(\d{1,9})(?= - [\w/-]+[^\s:]*:)")
_DASHED = re.compile(r" - ([^\s:]{1,200}):(?:[\w.]{1,20}\()?([-+\w.]{1,40})")
# iteration 7/ 600 | loss: 1.0E-02 | grad norm: 0.180 |
_PIPED_STEP = re.compile(r"iteration +(\d{1,9})/ *(\d{1,9}) \|")
_PIPED = re.compile(r" ([^|:]{1,200}): +([-+\w.]{1,40}) \|")
_NOTEBOOK_HEADER = re.compile(r"Training Loss")
_HEADER = re.compile(r"""^(?=[^\n{:]{0,4000}(?:\b|_)step\b)(?=[^\n{:]{0,4000}(?:loss|reward))""", re.I | re.M)
_HEADER_REACH = 2000
_TWO_WORDS = re.compile(r"(Training|Validation|No) (Loss|Log)", re.IGNORECASE)
_WHOLE = re.compile(r"\d{1,9}(?:\.0+)?")
_SEPARATORS = "\t|;,"
# Step 7/600 | loss=0.01 | reward: 0.5
_ANY_STEP = re.compile(
    r"""(?<![\w/-])(?:global_)?step['"]?[ :=]{1,8}(\d{1,9})(?: ?/ ?(\d{1,9}))?(?![.\d])""", re.IGNORECASE
)
_ANY_FIGURE = re.compile(r"""([A-Za-z][\w/]{0,80})['"]? ?[:=] *([-+]?(?:\d+\.?\d*(?:e[-+]?\d+)?|nan|inf))\b""")
_MEAN_REWARD = re.compile(r"(?:mean|avg|train)_rewards?|rewards?[_/](?:mean|avg)")
_ROUNDED_TO_ZERO = re.compile(r"0\.0{2,}")
_FEWEST_HANDWRITTEN, _MOST_HANDWRITTEN = 3, 20_000
_STEP_COLUMNS = ("step", "global_step", "train/global_step", "_step")


def named_figures(block: str) -> Iterator[tuple[int, Figures]]:
    """The start and the figures of each line."""
    for step in _DASHED_STEP.finditer(block):
        figures = dict(_DASHED.findall(_rest_of_line(block, step)))
        yield step.start(), figures | {"global_step": step[1]}
    for step in _PIPED_STEP.finditer(block):
        figures = {name.replace(" ", "_"): value for name, value in _PIPED.findall(_rest_of_line(block, step))}
        yield step.start(), figures | {"iteration": f"{step[1]}/{step[2]}"}


def _rest_of_line(block: str, start: re.Match[str]) -> str:
    limit = start.end() + _LONGEST
    end = block.find("\n", start.end(), limit)
    text = block[start.end() : limit if end < 0 else end]
    following = start.re.search(text)
    return text[: following.start()] if following else text


class HandwrittenLines:
    """Those of the user's own loop or callback. They count only in a log whose other metrics are at most a loss."""

    def __init__(self) -> None:
        self._found: list[tuple[int, Figures]] = []

    def read(self, block: str, position: int) -> None:
        for step in _ANY_STEP.finditer(block) if "eward" in block else ():
            pairs = _ANY_FIGURE.findall(_rest_of_line(block, step)[:_HEADER_REACH].lower())
            figures = {"reward" if _MEAN_REWARD.fullmatch(name) else name: value for name, value in pairs}
            before = block[max(step.start() - 40, 0) : step.start()].rpartition("\n")[2].lower()
            if "reward" in figures and "eval" not in before and len(self._found) < _MOST_HANDWRITTEN:
                if not any(name.startswith("rewards/") for name in figures):  # else they are a trainer's names
                    figures.pop("reward_std", None)  # it may be of a group or of the batch
                if _ROUNDED_TO_ZERO.fullmatch(figures.get("learning_rate", "")):
                    del figures["learning_rate"]
                when = {"iteration": f"{step[1]}/{step[2]}"} if step[2] else {}
                self._found.append((position + step.start(), figures | when | {"global_step": step[1]}))

    def steps(self) -> list[tuple[int, Figures]]:
        """Several lines of one step are about single completions."""
        steps = {figures["global_step"] for _, figures in self._found}
        return self._found if len(steps) >= max(_FEWEST_HANDWRITTEN, len(self._found) * 0.6) else []


class Table:
    """As a notebook shows it, pasted with any separator, or as a tracker exports it."""

    def __init__(self) -> None:
        self._columns: list[str] = []
        self._separator: str | None = None

    def read(self, block: str, is_first: bool) -> Iterator[tuple[int, Figures]]:
        header = _NOTEBOOK_HEADER.search(block) or (_HEADER.search(block, 0, _HEADER_REACH) if is_first else None)
        if header is None and not self._columns:
            return
        position = 0 if self._columns or header is None else block.rfind("\n", 0, header.start()) + 1
        has_rows = False
        for line in block[position:].split("\n"):
            if figures := self._row(line[:_LONGEST]):
                has_rows = True
                yield position, figures
            position += len(line) + 1
        if not has_rows:
            self._columns = []

    def _row(self, line: str) -> Figures | None:
        if _HEADER.match(line):
            self._read_header(line)
            return None
        cells = _cells(line, self._separator) if self._columns else []
        if not cells or abs(len(cells) - len(self._columns)) > 1:
            return None
        if self._separator != ",":  # a spreadsheet may write a decimal comma
            cells = [cell.replace(",", ".") for cell in cells]
        figures = dict(zip(self._columns, cells, strict=False))
        return figures if _WHOLE.fullmatch(figures.get("global_step", "")) else None

    def _read_header(self, line: str) -> None:
        separator = max(_SEPARATORS, key=line.count) if any(each in line for each in _SEPARATORS) else None
        names = _cells(line.replace(" / ", "/"), separator)
        names = [name if "/" in name else name.lower() for name in names]
        step = next((name for name in _STEP_COLUMNS if name in names), None)
        if step and len(names) > 1:
            self._separator = separator
            self._columns = ["global_step" if name == step else name for name in names]


def _cells(line: str, separator: str | None) -> list[str]:
    return [cell.strip(' "*') for cell in _TWO_WORDS.sub(r"\1_\2", line).split(separator)]
