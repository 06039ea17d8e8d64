"""Takes secrets out of URLs, text and command lines before anything is recorded."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterable, Iterator

from grpo_trace_probe.secret_names import MASK, is_secret_name

_SHORTEST_VALUE = 6

_URL = re.compile(r"""(?<![A-Za-z0-9])[A-Za-z][A-Za-z0-9+.-]{0,30}://[^\s"'<>]+""")
_QUERY = re.compile(r"""(?<=[\w/])\?[\w.%\[\]-]{1,100}=[^\s"'<>]*""")
_SCHEME = re.compile(r"\b(Bearer|Basic)(\s+)([A-Za-z0-9._~+/=-]{4,})", re.IGNORECASE)
_NAME = re.compile(r"""(?<![\w-])(-{0,2}[A-Za-z_][\w-]{0,100})(\\?["']\]?)?([ \t]*(?::?=(?!=)|:(?!:))[ \t]*|[ \t]+)""")
_VALUE = re.compile(
    r"""[bfr]?(\\?["'])(?:(?!\1).)*(?:\1|$)|(?:(?:Bearer|Basic|Token)[ \t]+)?[^\s,;&)}\]"']+""", re.MULTILINE
)
_EXPRESSION = re.compile(r"""[A-Za-z_][\w.]*(?:\(\)(?!\w)|[(\[](?=["'])(?:"[^"\n]*"?|'[^'\n]*'?|[^\n)\]"'])*)""")
_LITERAL = re.compile(r"""(["'])(.*?)(?:\1|$)""")
_KEY_SHAPES = re.compile(
    r"\b(?:sk-[\w-]{16,}|hf_[A-Za-z0-9]{20,}|gh[pousr]_[A-Za-z0-9]{20,}|github_pat_\w{20,}|glpat-[\w-]{16,}"
    r"|xox[abeprs]-[\w-]{10,}|A[KS]IA[A-Z0-9]{16}|LTAI[A-Za-z0-9]{12,}|AIza[\w-]{30,}"
    r"|ms-[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*)"
    r"|-----BEGIN [A-Z ]*PRIVATE KEY-----[^-]*(?:-----END [A-Z ]*PRIVATE KEY-----)?"
)
# The group `secret` of each is masked, where the group `name`, if there is one, is a secret's.
_PLACES = tuple(
    map(
        re.compile,
        (
            # HTTP clients quote a header's value that they refuse, such as a key read with its newline.
            r"""(?i)\bheader value:? b?(["'])(?P<secret>.*?)(?:\1|$)""",
            # User info that lost its scheme; `http.client` takes all that follows the colon for a port.
            r"""(?:(?<![\w.:/@-])(?<!lambda )[\w.-]{1,100}:|nonnumeric port: ')"""
            r"""(?P<secret>[^\s"'/@*()\[\]]{1,500})@(?=[\w\[])""",
            r"""(?:(?<![\w-])(?<!python )(?<!python3 )(?:-u|--user)["']?,? +["']?[\w.@-]+:)(?P<secret>[^\s"']+)""",
            r"""(?i)\b(?:cookie|authorization): *(?P<secret>[^\s"'][^\n"']*)""",
            r"""(?i)\b(?:api[ _-]?key|token|password|secret)(?: provided:|:)? ["']?"""
            r"""(?P<secret>(?=[\w-]*\d)(?=[\w-]*[a-z])[\w-]{6,}[\w+/=]*(?:\.[\w+/=-]+)*)""",
            # A name and its value as two strings: a command's words, a header, a variable.
            r"""(["'])(?P<name>[\w-]{0,50}[_-][\w-]{1,50}|Authorization|Cookie)\1, *"""
            r"""b?(["'])(?!-)(?P<secret>.*?)(?:\3|$)""",
            r"""(?<![\w-])(?P<name>\w+): *[\w.\[\]| ]{1,40}= *[bfr]?(["'])(?P<secret>.*?)(?:\2|$)""",
            r"""\bauth *= *\([^,()]*, *[bfr]?(["'])(?P<secret>.*?)(?:\1|$)""",
            r"""(?:(?:Bearer|Basic|Token) |[?&]\w+=)["'] *\+ *(["'])(?P<secret>.*?)(?:\1|$)""",
            # A query that a space has parted from its URL.
            r"""(?<=\w)&\w+=(?!=)(?P<secret>[^\s&"'<>]*[^\s&"'<>.,;:)])""",
        ),
    )
)
_HEADER_FIELDS = re.compile(r"\b(?:headers|params|cookies) *= *\{(?:\{[^{}\n]*\}|[^}\n])*")
_FIELD_VALUE = re.compile(r"""(["']: *[bfr]?(["'])).*?(\2|$)""")
_URL_SECRETS = re.compile(r"://[^/\s:@]*:([^\s@]+)@|[?&]([\w.-]+)=([^\s&#]+)")
_ANY_KEY = re.compile(r"(?i)[a-z][_.-]key=?$")
_CREDENTIAL = re.compile(r"(?i)api|access|secret|private|auth|pass|licen|sign|crypt|master|admin|credential")
# Chat services put the credential in the path.
_HOOK_PATH = re.compile(r"(hooks\.slack\.com/\w+/|/api/webhooks/|/bot/v2/hook/|api\.telegram\.org/bot)[^?\s]+")


def redact_url(url: str) -> str:
    """The URL without its credentials, query values and fragment."""
    scheme, separator, rest = url.partition("://")
    if not separator:
        scheme, rest = "", url
    authority = re.split("[/?#]", rest, maxsplit=1)[0]
    # A password may hold an unescaped slash, in which case what follows the colon is not a port.
    if "@" in authority:
        rest = rest[authority.rindex("@") + 1 :]
    elif "@" in rest and not re.fullmatch(r"(\[.*\]|[^:]*)(:\d*)?", authority):
        rest = rest[rest.rindex("@") + 1 :]
    place, question, query = rest.partition("#")[0].partition("?")
    place = _KEY_SHAPES.sub(MASK, _HOOK_PATH.sub(rf"\1{MASK}", place))
    return _encodable(scheme + separator + place + question + _without_values(query))


def redact_text(text: str) -> str:
    """The text with everything masked that looks like a secret, or is the value of a secret variable or flag."""
    for value in _secret_values():
        text = text.replace(value, MASK)
    text = _KEY_SHAPES.sub(MASK, text)  # first, since one that is masked in part has lost its shape
    for place in _PLACES:
        text = place.sub(_mask_place, text)
    text = _HEADER_FIELDS.sub(lambda fields: _FIELD_VALUE.sub(rf"\1{MASK}\3", fields[0]), text)
    text = text.replace("\\/", "/") if ":\\/\\/" in text else text  # as JSON may spell a URL
    text = _URL.sub(_mask_url, text)
    text = _QUERY.sub(_mask_query, text)
    text = _mask_assignments(text)
    return _encodable(_SCHEME.sub(_mask_scheme, text))


def redact_arguments(argv: Iterable[str]) -> list[str]:
    """The command line with the values of secret flags and variables masked."""
    return [redact_text(public) if secret is None else _encodable(public) + MASK for public, secret in _parted(argv)]


def _parted(argv: Iterable[str]) -> Iterator[tuple[str, str | None]]:
    """Of each argument, what may be shown and the secret that follows it."""
    before = ""
    for argument in argv:
        name, equals, value = argument.partition("=")
        field, colon, content = argument.partition(":")
        if before.startswith("-") and "=" not in before and _is_secret_flag(before) and not argument.startswith("--"):
            yield "", argument
        elif before in ("-H", "--header", "-u", "--user") and colon and re.fullmatch(r"[\w.@-]+", field):
            yield field + colon, content
        elif equals and _is_secret_flag(name) and not re.fullmatch(r"-[a-z]*c", before):
            yield name + equals, value
        else:
            yield argument, None
        before = argument


def _is_secret_flag(name: str) -> bool:
    return bool(re.fullmatch(r"[\w.+-]+", name)) and is_secret_name(name)


def _secret_values() -> list[str]:
    """Those that this process was given. An error often quotes one bare, or without its scheme."""
    variables, argv = list(os.environ.items()), list(map(str, getattr(sys, "argv", ())))
    named = [(name, value) for name, value in variables if is_secret_name(name)]
    named += [(public or flag, secret) for flag, (public, secret) in zip(["", *argv], _parted(argv)) if secret]
    values = [value for name, value in named if not _names_a_column(name, value)]
    for given in (*argv, *(value for _, value in variables)):
        for password, name, value in _URL_SECRETS.findall(given) if "://" in given else ():
            values.append(value if is_secret_name(name) else password)
    bare = {_SCHEME.sub(r"\3", value).strip() for value in values}
    return sorted((value for value in {*values, *bare} if len(value) >= _SHORTEST_VALUE), key=len, reverse=True)


def _names_a_column(name: str, value: str) -> bool:
    """As in `--group_key reward`. Masking that word in all text would take the sense out of errors."""
    return bool(_ANY_KEY.search(name) and not _CREDENTIAL.search(name) and re.fullmatch(r"[a-z_]{1,20}", value))


def _mask_place(match: re.Match[str]) -> str:
    if "name" in match.re.groupindex and not is_secret_name(match["name"]):
        return match[0]
    return match.string[match.start() : match.start("secret")] + MASK + match.string[match.end("secret") : match.end()]


def _without_values(query: str) -> str:
    fields = (field.partition("=") for field in query.split("&") if field)
    return "&".join(f"{name}={MASK}" if equals else MASK for name, equals, _ in fields)


def _mask_url(match: re.Match[str]) -> str:
    url = match[0].rstrip(".,;:)")
    return redact_url(url) + match[0][len(url) :]


def _mask_query(match: re.Match[str]) -> str:
    query = match[0].rstrip(".,;:)")
    return "?" + _without_values(query[1:]) + match[0][len(query) :]


def _mask_scheme(match: re.Match[str]) -> str:
    is_prose = match[3].rstrip(".").isalpha() and match[3][1:].islower()
    return match[0] if is_prose else match[1] + match[2] + MASK


def _mask_assignments(text: str) -> str:
    pieces = []
    copied = 0
    for match in _NAME.finditer(text):
        name, sign = match[1], match[3].strip()
        if match.start() < copied or not (sign or name.startswith("--")) or not is_secret_name(name):
            continue
        # "Missing key: lm_head" is prose.
        if sign == ":" and not match[2] and name in ("key", "pass"):
            continue
        if sign in ("=", ":=") and (code := _EXPRESSION.match(text, match.end())):
            # Source code that fetches the secret, which may hold it as a default.
            pieces += [text[copied : code.start()], _LITERAL.sub(_mask_literal, code[0])]
            copied = code.end()
            continue
        value = _VALUE.match(text, match.end())
        if value is None or (not sign and value[0].startswith("--")):
            continue
        quote = value[1] or ""
        pieces += [text[copied : value.start()], quote, MASK, quote]
        copied = value.end()
    return "".join(pieces) + text[copied:]


def _mask_literal(match: re.Match[str]) -> str:
    """A variable's name stays."""
    return match[0] if re.fullmatch(r"[A-Z]+(_[A-Z]+)*", match[2]) else f"{match[1]}{MASK}{match[1]}"


def _encodable(text: str) -> str:
    return text if text.isascii() else text.encode("utf-8", "replace").decode()
