"""The second line of defence: the values of secret-looking variables and flags, masked wherever they appear."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache

from grpo_trace_probe.secret_names import MASK, is_secret_name

_SHORTEST_VALUE = 6
_MOST_LEARNED = 256

_KEY_SHAPES = re.compile(
    r"\b(?:sk-[\w-]{16,}|hf_[A-Za-z0-9]{20,}|gh[pousr]_[A-Za-z0-9]{20,}|github_pat_\w{20,}|glpat-[\w-]{16,}"
    r"|xox[abeprs]-[\w-]{10,}|A[KS]IA[A-Z0-9]{16}|LTAI[A-Za-z0-9]{12,}|AIza[\w-]{30,}"
    r"|ms-[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*)"
    r"|-----BEGIN [A-Z ]*PRIVATE KEY-----[^-]*(?:-----END [A-Z ]*PRIVATE KEY-----)?"
)
_URL_SECRETS = re.compile(r"://[^/\s:@]*:([^\s@]+)@|[?&]([\w.-]+)=([^\s&#]+)")
# A field of JSON, or an assignment or flag in a script.
_INNER = re.compile(
    r"""(?<![\w-])([\w.-]{1,100})(?=(?:["']\s*:\s*|=)(\[[^\]]*\]|"[^"]*"|'[^']*'|[^\s"',;&{}]+))"""
    r"""|(?<!\S)(--[\w.-]{1,100})(?=\s+("[^"]*"|'[^']*'|[^\s;&-][^\s;&]*))"""
)
_SEPARATORS = re.compile(r"""[\s,;:="'\[\]]+""")
_KEY_IN_A_URL = re.compile(r"(?=[\w-]*\d)[\w-]{10,}")
_ANY_KEY = re.compile(r"(?i)[a-z][_.-]keys?$")
_CREDENTIAL = re.compile(r"(?i)api|access|secret|private|auth|pass|licen|sign|crypt|master|admin|credential")

_learned: frozenset[str] = frozenset()


def mask_secrets(text: str) -> str:
    """Those that this process was given or has learned, and whatever has the shape of a well-known key."""
    argv = tuple(map(str, getattr(sys, "argv", ())))
    # Going through `os.environ` itself would decode every variable for each text.
    variables = tuple(getattr(os.environ, "_data", os.environ).items())
    patterns = filter(None, (_pattern(variables, argv, _learned), _KEY_SHAPES))
    # Both look at the whole text, since a secret that is masked in part matches no more.
    parts: list[str] = []
    end = 0
    for first, last in sorted(found.span() for pattern in patterns for found in pattern.finditer(text)):
        if first >= end:
            parts += text[end:first], MASK
        end = max(end, last)
    return "".join([*parts, text[end:]])


def learn_secrets(variables: Mapping[str, str], argv: Sequence[str]) -> None:
    """Of another process, whose files, threads and lines this one is about to record."""
    global _learned
    if len(_learned) < _MOST_LEARNED:
        _learned |= _secrets(tuple(variables.items()), tuple(argv))


@lru_cache(maxsize=2)
def _pattern(
    variables: tuple[tuple[bytes, bytes], ...], argv: tuple[str, ...], learned: frozenset[str]
) -> re.Pattern[str] | None:
    decoded = tuple((os.fsdecode(name), os.fsdecode(value)) for name, value in variables)
    values = sorted(_secrets(decoded, argv) | learned, key=len, reverse=True)
    return re.compile("|".join("".join(map(_spellings, value)) for value in values)) if values else None


def _spellings(character: str) -> str:
    """As itself, percent-encoded once or twice, or escaped as by `repr` or JSON."""
    if character.isascii() and character.isalnum():
        return character
    encoded = "".join(f"%(?:25)?{byte:02x}" for byte in character.encode("utf-8", "replace"))
    escaped = re.escape(ascii(character)[1:-1])
    return rf"(?:\\?{re.escape(character)}|(?i:{encoded})|{escaped}" + (r"|\+)" if character == " " else ")")


@lru_cache(maxsize=32)
def _secrets(variables: tuple[tuple[str, str], ...], argv: tuple[str, ...]) -> frozenset[str]:
    values = set()
    for name, value in _named(variables, argv):
        if is_secret_name(name) and not _is_ordinary(name, value):
            values.update([value, *_parts(value)])
    bare = {value.strip("[]\"' \r\n") for value in values} - {"Bearer"}
    return frozenset(value for value in bare if len(value) >= _SHORTEST_VALUE)


def _parts(value: str) -> list[str]:
    """An error often quotes one of a list, or a header's value without its scheme. A URL's host is no secret."""
    if "://" in value:
        return _KEY_IN_A_URL.findall(value.partition("://")[2].partition("/")[2])
    parts = [part for part in _SEPARATORS.split(value) if not part.isalpha() or not part[1:].islower()]
    return [*parts, *value.split(","), *value.split()[-1:]]


def _named(variables: Iterable[tuple[str, str]], argv: Sequence[str]) -> Iterator[tuple[str, str]]:
    given, flag = list(variables), ""
    for word in argv:
        if word.startswith("--") or re.fullmatch(r"-[a-z_]+", word):
            flag = "" if "=" in word else word
        elif flag and not word.endswith(".py"):
            yield flag, word
        name, equals, value = word.partition("=")
        given.append((name, value) if equals and re.fullmatch(r"[\w.+-]+", name) else ("", word))
    for name, value in given:
        yield name, value
        for field, content, inner_flag, argument in _INNER.findall(value):
            yield field or inner_flag, content or argument
        for password, field, content in _URL_SECRETS.findall(value) if "://" in value else ():
            yield field or "password", content or password


def _is_ordinary(name: str, value: str) -> bool:
    """As in `--group_key reward` and `PWD=/job`. Masking these in all text would take the sense out of errors."""
    if name in ("PWD", "OLDPWD") or value.lower() in ("true", "false", "none"):
        return True
    return bool(_ANY_KEY.search(name) and not _CREDENTIAL.search(name) and re.fullmatch(r"[a-z_]{1,20}", value))
