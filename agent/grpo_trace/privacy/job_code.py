"""Reads the job's source files, to tell what stands in its code from what it has computed.

A file that cannot be read, as on a hub's machine or long after the run, vouches for nothing.
"""

import ast
import math
import os
import re
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache

from grpo_trace.diagnosis.code import is_users
from grpo_trace.privacy.paths import exists
from grpo_trace_collectors.deadline import within
from grpo_trace_collectors.source_files import read_source, syntax_of
from grpo_trace_model.stacks import Frame, Stack

_STAT_SECONDS = 0.5
_MOST_FILES = 5000
_TEMPORARY = ("/tmp/", "/var/tmp/", "/dev/shm/")
_IMPORT = re.compile(r"^[ \t]*(?:from (\.*[\w.]*) import \(?\s*([\w, ]*)|import ([\w., ]+))", re.MULTILINE)
# Where code names a thread, a task, a group or a phase. Any other string may be a prompt or a key.
_NAMING = re.compile(
    r"""(?:(?:\b_?name|name_prefix|group_desc) ?= ?|(?:set_?[nN]ame|[pP]hase\w*|[mM]ark\w*|getLogger|\))\("""
    r"""|(?:\bwith |@)[\w.]+\()\s*f?["']([^"'{%\n]{1,60})"""
)
_HOLE = re.compile(r"%(?:\(\w+\))?[-+ #0-9.]*[a-zA-Z]|\{[^{}]*\}")
_NAMES_A_MESSAGE = re.compile(r"(?i)(^|_)(msg|message|err|error)$")
_INSTALLED = re.compile(r"/(site|dist)-packages/|/lib(64)?/python3")


@dataclass(frozen=True)
class Parsed:
    lines: list[str]
    within_strings: frozenset[int]
    """The numbers of the lines that begin inside a string."""
    wording: frozenset[str]
    """The fixed parts of the messages that the file raises."""


class JobCode:
    """The files that a job was seen to run. They are read only once something is in doubt."""

    def __init__(self) -> None:
        self.started = math.inf
        self.directory = ""
        self._is_generated: dict[str, bool] = {}
        self._generated_names: set[str] = set()
        self._unread: deque[str] = deque(maxlen=_MOST_FILES)
        self._unread_scripts: list[str] = []
        self._imported: set[str] = set()
        """The scripts that were started, and what they import from their own folders."""
        self._names: set[str] = set()

    def add_script(self, path: str) -> None:
        path = os.path.normpath(os.path.join(self.directory, path))
        if path not in self._imported and len(self._imported) < _MOST_FILES:
            self._imported.add(path)
            self._unread_scripts.append(path)

    def add_own_stack(self, frames: Stack) -> None:
        """Of a rank or a launcher, whose outermost frame is its script, wherever a launch script has put that."""
        if script := next(filter(is_users, reversed(frames)), None):
            self.add_script(script.file)
        self.add_frames(frames)

    def add_frames(self, frames: Iterable[Frame]) -> None:
        """A file is judged when it is first seen, so a later edit changes nothing."""
        for path in {frame.file for frame in frames}.difference(self._is_generated):
            self._is_generated[path] = self._was_written_by_the_job(path)
            if self._is_generated[path]:
                self._generated_names.add(os.path.basename(path))
            else:
                self._unread.append(path)
            if len(self._is_generated) > _MOST_FILES:  # a sandbox makes a file for each completion
                oldest = next(iter(self._is_generated))
                del self._is_generated[oldest]
                self._generated_names.discard(os.path.basename(oldest))

    def add_child_script(self, path: str) -> None:
        """Far from the job's files, the script of a rank's child cannot be told from a completion."""
        if self.started == math.inf and not _INSTALLED.search(path) and not path.startswith("<"):
            self._is_generated[path] = True
            self._generated_names.add(os.path.basename(path))

    def is_generated(self, file: str) -> bool:
        """Such as a completion that a sandbox runs. A sentence names a file without its folder."""
        return self._is_generated.get(file, file in self._generated_names)

    def gives_name(self, name: str) -> bool:
        """To a thread, a task, a group or a phase."""
        if re.search(r"\d{8}", name) or not (stem := _stem(name)):
            return False
        if stem not in self._names:
            self._read_scripts()
        while stem not in self._names and self._unread:
            self._names.update(map(_stem, _NAMING.findall(read_source(self._unread.pop()))))
        return stem in self._names

    def _read_scripts(self) -> None:
        while self._unread_scripts:
            path = self._unread_scripts.pop()
            text = read_source(path)
            self._names.update(map(_stem, _NAMING.findall(text)))
            for imported in () if _INSTALLED.search(path) else _imported(path, text):
                self.add_script(imported)

    def _was_written_by_the_job(self, path: str) -> bool:
        if self.started == math.inf or path.startswith(("<", "~")) or "\0" in path or _INSTALLED.search(path):
            return False
        path = os.path.join(self.directory, path)
        try:
            is_new = within(_STAT_SECONDS, lambda: os.stat(path)).st_mtime > self.started
        except OSError:
            # It was deleted, or it is only the name that `compile` was given.
            is_new = path.startswith(_TEMPORARY) or (os.path.dirname(path) == self.directory and exists(self.directory))
        folder = os.path.dirname(path)
        if not is_new or (folder != self.directory and exists(os.path.join(folder, "__init__.py"))):
            return False
        self._read_scripts()
        return os.path.normpath(path) not in self._imported


@lru_cache(maxsize=64)
def parsed(path: str) -> Parsed | None:
    text = read_source(path)
    tree = syntax_of(text)
    if not text or tree is None:
        return None
    within_strings: set[int] = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant | ast.JoinedStr):
            within_strings.update(range(node.lineno + 1, (node.end_lineno or 0) + 1))
    wording = wording_in(tree, follows_names=bool(_INSTALLED.search(path)))
    return Parsed(text.split("\n"), frozenset(within_strings), wording)


def wording_in(tree: ast.AST, follows_names: bool = False) -> frozenset[str]:
    """Libraries often build a message in a variable first. In the job's own code, a `message` is as often a prompt."""
    messages: list[ast.expr] = []
    for node in ast.walk(tree):
        match node:
            case ast.Raise(exc=ast.Call(args=arguments)):
                messages += arguments
            case ast.Assert(msg=ast.expr() as message):
                messages.append(message)
            case ast.ClassDef(name=name) if name.endswith(("Error", "Exception")):
                calls = (call for call in ast.walk(node) if isinstance(call, ast.Call))
                messages += (
                    each for call in calls if getattr(call.func, "attr", "") == "__init__" for each in call.args
                )
            case ast.Assign(targets=[ast.Name(id=name)]) | ast.AugAssign(target=ast.Name(id=name)):
                if follows_names and _NAMES_A_MESSAGE.search(name):
                    messages.append(node.value)
    parts = (part.strip() for message in messages for text in _fixed_text(message) for part in _HOLE.split(text))
    return frozenset(part for part in parts if any(map(str.isalpha, part)))


def _fixed_text(message: ast.expr) -> Iterator[str]:
    """Without what fills its gaps."""
    pending = [message]
    while pending:
        match pending.pop():
            case ast.Constant(value=str(text)):
                yield text
            case ast.JoinedStr(values=values):
                pending += values
            case ast.BinOp(left=first, op=ast.Add(), right=second) | ast.IfExp(body=first, orelse=second):
                pending += first, second
            case ast.BinOp(left=form, op=ast.Mod()) | ast.Call(func=ast.Attribute(value=form, attr="format")):
                pending.append(form)


def _stem(name: str) -> str:
    """`worker-3` is named by `f"worker-{index}"`, and the phase `unit_tests` by `"unit tests"`."""
    return re.sub(r"[\W_\d]+", " ", name).strip()


def _imported(path: str, text: str) -> Iterator[str]:
    """The files beside it that its imports could mean."""
    folder = os.path.dirname(path)
    for package, members, modules in _IMPORT.findall(text):
        names = [package, *(f"{package}.{member.strip()}" for member in members.split(","))] if package else []
        for name in names or [module.strip().partition(" ")[0] for module in modules.split(",")]:
            place = os.path.join(folder, *filter(None, name.split(".")))
            yield from (f"{place}.py", f"{place}/__init__.py")
