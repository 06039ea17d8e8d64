"""Finds the code that uses each message key.

A key is used if it stands whole in the source. It is also used if the source builds it, as `f"kind.{kind}"` builds
`kind.stall`, and the word that fills the gap can reach that place. Such a word must stand in the same file, in the
`Literal` type that holds the rest of that family's words, or where `_OTHER_ORIGINS` says.
"""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path

ROOT = Path(__file__).parents[2]

_QUOTED = re.compile(r"""(?<=["'])[\w.]+(?=["'])""")
_NAMED_IN_A_CALL = re.compile(r'\b(?:[Mm]essage|tr|template)\(\s*"([\w.]*\w)"\s*[,)]')
_F_STRING = re.compile(r'f"([a-z_]+\.[\w.]*)\{[^{}]*\}([\w.]*)"')
_PREFIX = re.compile(r'"([a-z_]+\.[\w.]*\.|[a-z_]+\.)"')
_LITERAL_TYPE = re.compile(r"Literal\[([^\]]*)\]")
_OTHER_ORIGINS = {
    # prefix: (a pattern for the files, a pattern for the lines in them)
    "notice.": (r"\.py$", r"notify|Notice\(|Disconnected\(|topic"),
    "page.advice.": (r"grpo_trace_model/phases\.py$", r"IDLE"),
    "page.script.": (r"\.js$", r"."),
    "page.signal.": (r"/ui/summary/", r"."),
    "known_fault.": (r"/frameworks/", r"."),
    "logs.kind.": (r"/sources/logs/", r"."),
    "contract.": (r"/learning/positions\.py$", r"."),
    "alert.title_": (r"/webhooks/", r"."),
}


@dataclass(frozen=True)
class Parsed:
    quoted: frozenset[str]
    named: frozenset[str]
    """Keys that are given whole to a function that takes one."""
    patterns: frozenset[tuple[str, str]]
    """What stands before and after the gap of each key that is built."""
    literal_types: tuple[frozenset[str], ...]


def read_sources() -> dict[str, str]:
    """Without the privacy rules, which name keys but show none."""
    paths = (path for folder in ("agent", "collectors") for path in (ROOT / folder).rglob("*"))
    return {
        str(path.relative_to(ROOT)): path.read_text()
        for path in paths
        if path.suffix in (".py", ".html", ".js") and "privacy" not in path.relative_to(ROOT).parts
    }


@cache
def parse(text: str) -> Parsed:
    patterns = {*_F_STRING.findall(text), *((prefix, "") for prefix in _PREFIX.findall(text))}
    types = tuple(frozenset(_QUOTED.findall(members)) for members in _LITERAL_TYPE.findall(text))
    return Parsed(
        frozenset(_QUOTED.findall(text)), frozenset(_NAMED_IN_A_CALL.findall(text)), frozenset(patterns), types
    )


def used_keys(keys: Iterable[str], sources: Mapping[str, str]) -> dict[str, set[str]]:
    """For each key that is used, the strings in the source that make it so."""
    keys = set(keys)
    files = [parse(text) for text in sources.values()]
    whole = {key for file in files for key in file.quoted & keys if "." in key or key in file.named}
    used = {key: {key} for key in whole}
    types = [members for file in files for members in file.literal_types]
    for file in files:
        for prefix, suffix in file.patterns:
            family = {
                key.removeprefix(prefix).removesuffix(suffix): key
                for key in keys
                if key.startswith(prefix) and key.endswith(suffix)
            }
            if not family:
                continue
            words = family.keys() & (file.quoted | _words_from_elsewhere(prefix, sources))
            rest = family.keys() - words
            own_type = max(types, key=lambda members: (len(members & rest), len(members & words)), default=frozenset())
            if len(own_type & family.keys()) > 1:  # One word in common is chance.
                words |= own_type & rest
            for word in words:
                used.setdefault(family[word], set()).add(word)
    return used


def _words_from_elsewhere(prefix: str, sources: Mapping[str, str]) -> set[str]:
    if prefix not in _OTHER_ORIGINS:
        return set()
    files, lines = _OTHER_ORIGINS[prefix]
    return {word for path, text in sources.items() if re.search(files, path) for word in _words_in(text, lines)}


@cache
def _words_in(text: str, lines: str) -> list[str]:
    return _QUOTED.findall("\n".join(line for line in text.splitlines() if re.search(lines, line)))
