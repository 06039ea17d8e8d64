"""Tables of plain text. A cell is never read as markup, and a Chinese character takes two columns."""

import textwrap
from collections.abc import Container, Sequence
from dataclasses import dataclass
from itertools import zip_longest

from rich.cells import cell_len

from grpo_trace.console import inert


@dataclass(frozen=True)
class Table:
    headers: Sequence[str]
    """Empty for a table without a header line."""
    rows: Sequence[Sequence[str]]

    def __str__(self) -> str:
        return "\n".join(self.lines()) if self.rows else ""

    def lines(self, right_aligned: Container[int] = (), min_widths: Sequence[int] = ()) -> list[str]:
        """`rich.table` would take seconds for the thousands of rows of a large job."""
        rows = [list(map(one_line, row)) for row in (self.headers, *self.rows) if row]
        needed = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
        widths = [max(pair) for pair in zip_longest(needed, min_widths, fillvalue=0)]
        lines = []
        for row in rows:
            cells = []
            for column, cell in enumerate(row):
                padding = " " * (widths[column] - cell_len(cell))
                cells.append(padding + cell if column in right_aligned else cell + padding)
            lines.append("  ".join(cells).rstrip())
        return lines


def section(title: str, *lines: str | Table) -> str:
    body = "\n".join(filter(None, map(str, lines)))
    return f"{title}\n{textwrap.indent(body, '  ')}" if body else ""


def one_line(text: str) -> str:
    """Text from the job, with its control characters and line breaks escaped."""
    return inert(text).replace("\n", "\\n")
