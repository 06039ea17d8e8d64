"""What a reward function measures, as far as its name says.

The values cannot tell. A format that is never met, an answer that is never right and a penalty that is never due are
all 0 at every step.
"""

import re
from collections.abc import Iterable
from functools import lru_cache

_WORD = re.compile(r"[A-Z]?[a-z]+\d*|[A-Z]+\d*(?![a-z])")
_PENALTY = re.compile(r"penal|punish|overlong|repeti|\bcost")
_FORM = re.compile(
    r"(?<!in)format|length|xml|\b(len|tags?|count|style|valid(ity)?|json|schema|syntax|concise|brevity)\b"
)
_RELATIVE = re.compile(r"divers|novel|uniq|dup|rank|repe")
_TASK = re.compile(r"accura|correct|solv|exact|outcome|success|\b(acc|iou|f1|em)\d*\b")


@lru_cache(maxsize=256)
def _has(pattern: re.Pattern[str], name: str) -> bool:
    """By words, since a countdown is no count and an equivalence no length."""
    return bool(pattern.search(" ".join(_WORD.findall(name)).lower()))


def is_penalty(name: str) -> bool:
    """For a penalty, 0 is the best value."""
    return _has(_PENALTY, name)


def is_task(name: str) -> bool:
    """It scores the answer itself."""
    return _has(_TASK, name) and not is_auxiliary(name)


def is_auxiliary(name: str) -> bool:
    return is_penalty(name) or _has(_FORM, name)


def is_relative(name: str) -> bool:
    """It compares a completion with the others, so that a copy may score less than the first."""
    return _has(_RELATIVE, name)


def tasks_among(names: Iterable[str]) -> list[str]:
    """Where no name says so, the task is scored by those that are no side rewards."""
    others = [name for name in names if not is_auxiliary(name)]
    return list(filter(is_task, others)) or others


def is_at_worst(name: str, value: float) -> bool:
    """Of a function that gives every completion this value."""
    return value < 0 or (value == 0 and not is_penalty(name))
