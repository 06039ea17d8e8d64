"""Hands checkpoints to a new start of the command. The probe gives each training its own."""

import contextlib
import json
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from grpo_trace.console import say
from grpo_trace.sources.run_settings import Options
from grpo_trace_probe.checkpoints import HANDED_OVER, RESUME_FROM
from grpo_trace_probe.checkpoints.choice import digest

Environment = dict[bytes, bytes]
Point = Mapping[str, Any]
"""A `Checkpoint`, as its JSON has it."""

# A variable holds 128 KiB.
_MOST_POINTS = 48
_MOST_TOLD = 3
_OF_THE_SOURCE = re.compile(
    r"model|data(?!.*(worker|parallel))|config|(train|input|prompt)s?[-_]?(file|path|set)", re.I
)
_OF_THE_JOB = re.compile(rf"{_OF_THE_SOURCE.pattern}|(?<![a-z])out|(save|ckpt|checkpoint)s?([-_](dir|path|to))?$", re.I)
_VARIABLE = re.compile(r"(MODEL|DATA|DATASET|OUT|OUTPUT)(_(NAME|PATH|DIR))?")
_PYTHON = re.compile(r"python[\d.]*")
_SCRIPTS = (".py", ".sh", ".yaml", ".yml", ".toml")
_LONGEST_SCRIPT = 1 << 20


def at_launch(environment: Environment, options: Options, run_dir: Path, loop: str) -> None:
    """Without `--resume` the job gets no checkpoint, whatever its environment holds."""
    if not (options.resume or options.restarts):
        environment.pop(HANDED_OVER.encode(), None)
        return
    points: list[Point] = []
    if options.resume:
        from grpo_trace.agent.supervisor import earlier_runs  # Other runs are spared msgspec and the diagnosis.

        found = earlier_runs.find(run_dir, options.name, loop)
        points += found.points
        for path, reason in found.passed_over[:_MOST_TOLD]:
            say(f"not resuming from {path}: {reason}")
        if not points:
            say("no earlier run of this job has a good checkpoint, so it starts from the beginning")
        for point in points:
            if point["way"] == "variable":
                say(f"{RESUME_FROM} is {point['path']}")
    _set(environment, (), points)


def loop_digest(command: Sequence[str], is_named: bool) -> str:
    """What tells one own loop from another: its script, and whatever names a model, a dataset or a folder.

    A script may hold those itself, so an edited one is another job, unless `--name` says otherwise.
    """
    telling = _OF_THE_SOURCE if is_named else _OF_THE_JOB
    parts: list[object] = [] if is_named else [_directory()]
    parts += sorted(item for item in os.environ.items() if telling.match(item[0]) and _VARIABLE.fullmatch(item[0]))
    flag = ""
    for word in command[1:] if _PYTHON.fullmatch(os.path.basename(command[0])) else command:
        name, has_value, _ = word.partition("=")
        if word.endswith(_SCRIPTS) and not has_value:
            flag = ""
            parts += [word] if is_named else [word, _content(word)]
        elif word.startswith("-") or has_value:
            flag = "" if has_value else word
            parts += [word] if telling.search(name) or word == "-m" else []
        elif not flag or flag in ("-m", "-c") or telling.search(flag):
            parts.append(word)
    return digest(parts)


def _directory() -> str:
    with contextlib.suppress(OSError):
        return os.getcwd()
    return ""


def _content(path: str) -> bytes:
    """A pipe must be left to the job."""
    with contextlib.suppress(OSError):
        if os.path.isfile(path):
            with open(path, "rb") as file:
                return file.read(_LONGEST_SCRIPT)
    return b""


def hand_over(environment: Environment, points: Sequence[Point]) -> None:
    """For a restart, on the last attempt's environment. A training without a save keeps what `--resume` found."""
    before = json.loads(environment.get(HANDED_OVER.encode(), b"[]"))
    if os.fsdecode(environment.get(RESUME_FROM.encode(), b"")) in (point["path"] for point in before):
        del environment[RESUME_FROM.encode()]
    _set(environment, points, [point for point in before if point["from"] != "attempt"])


def _set(environment: Environment, points: Sequence[Point], earlier: Sequence[Point]) -> None:
    known = {point["training"] for point in points}
    own = [{**point, "from": "attempt"} for point in points]
    others = [point for point in earlier if point["training"] not in known]
    handed = [_for_the_probe(point) for point in (*own, *others)][:_MOST_POINTS]
    environment[HANDED_OVER.encode()] = json.dumps(handed).encode()
    # Whether a trainer's checkpoint of an earlier run is this job's is known only once that trainer has started.
    loops = [point for point in others if point["way"] == "variable"]
    if path := next((point["path"] for point in (*reversed(own), *loops)), None):
        environment[RESUME_FROM.encode()] = os.fsencode(path)


def _for_the_probe(point: Point) -> dict[str, Any]:
    return {**point, "flags": bool(point["flags"]), "claim": os.urandom(6).hex()}
