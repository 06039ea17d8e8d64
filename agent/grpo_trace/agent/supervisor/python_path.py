"""Putting the probe's folder on the job's PYTHONPATH, in such a way that the job's `sys.path` stays what it is bare.

An entry in front of a value changes nothing, since the probe takes it out again. An empty variable is harder:
`$PYTHONPATH:/x` then adds the working directory, `${PYTHONPATH:+$PYTHONPATH:}/x` does not, and with our entry both give
the same value. Only the launch scripts can tell which was meant, so they are read. We do without the entry where it
would change what they do, or where they use the variable and the job gets the probe anyway: from `grpo_trace.pth`, in
an environment that has grpo-trace installed.
"""

import contextlib
import os
import re
import shutil
import site
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Literal

import grpo_trace_probe
from grpo_trace import frameworks

# Inside a traced job the package was made by `sitecustomize`, and has no `__file__`.
BOOT = os.path.join(grpo_trace_probe.__path__[0], "boot")
_BASH_ENV = os.path.join(BOOT, "bash_env.sh")
_FOR_EMPTY = f"{BOOT}/."
"""The probe replaces this entry with the working directory, unless it stands alone."""

_ASSIGNMENT = re.compile(r"""\bPYTHONPATH\s*(?P<append>\+?):?=\s*(?P<value>(?:"[^"\n]*"|\$\([^)\n]*\)|[^\s;"])*)""")
_SUBSTITUTION = re.compile(r"\((?![^()\n]*PYTHONPATH)[^()\n]*\)|`(?![^`\n]*PYTHONPATH)[^`\n]*`")
_DEEPEST_SUBSTITUTION = 5
_VALUE = re.compile(r"\$PYTHONPATH\b|\$\{PYTHONPATH(?P<default>:?-)?\}|\$\(PYTHONPATH\)")
_IF_SET = re.compile(r"\$\{PYTHONPATH:?\+\"?:?(\$PYTHONPATH|\$\{PYTHONPATH\}):?\"?\}")
_TEST = re.compile(
    r"\$\{PYTHONPATH:?([-+=][^}]|\?)"  # ${PYTHONPATH:-default}
    r"|(\[ |\btest |\bcase )[^;\n\]]*\bPYTHONPATH"  # [ -z "$PYTHONPATH" ]
    r"|\bifn?def PYTHONPATH|\bPYTHONPATH\s*\?="  # in a Makefile
    r"""|setdefault\(["']PYTHONPATH|["']PYTHONPATH["'](\]\s*\+?=[^=]|\s+(not\s+)?in\b)"""  # in Python
)
_SHOWN = re.compile(r"""\b(echo|printf|printenv|grep)\b[^;&|\n]*PYTHONPATH|["']PYTHONPATH["']""")  # also by Python
_USED = re.compile(r"\$[{(]?#?PYTHONPATH\b")  # cd $PYTHONPATH
_NO_SITE = re.compile(r"python[\d.]*\"? +(-\w+ +)*-[a-zA-Z]*S\b")  # nothing would take our entry out again
_READ_ONLY = re.compile(r"\b(readonly|declare -\w*r\w*) PYTHONPATH\b")
_NO_UNSET = re.compile(r"\bset\s+-[a-z]*u|\bnounset\b")
_OTHER_ENVIRONMENT = re.compile(
    r"\bactivate\b|\bPATH=|\bmodule (load|add)\b|\b(\w*conda|\w*mamba|uv|poetry|pixi) run\b"
)
_PYTHON_PROGRAM = re.compile(rf"(.*/)?(python[\d.]*|torchrun|{'|'.join(frameworks.COMMANDS)})")

_Use = Literal["extended", "extended if set", "replaced", "tested", "shown", "used"]
_MOST_SCRIPTS = 32
_MOST_BYTES = 1 << 18
_COMMENT = re.compile(r"(^|\s)#(?!!).*")
_WORD = re.compile(r"[\w.+/~-]+")
_SCRIPT_NAME = re.compile(r"(\.(sh|bash|zsh|env|mk|sbatch|slurm|py)|rc|/activate)$|^\.{0,2}/[^.]+$")


def variables(given: Mapping[str, str], command: Sequence[str], is_required: bool) -> dict[str, str]:
    """What to set for the job. Where the probe is required, as by a guard, it comes before an unchanged path."""
    value, found = given.get("PYTHONPATH", ""), {"GRPO_TRACE_BOOT": BOOT}
    text = "\n".join(_script_texts([*command, given.get("BASH_ENV", "")]))
    uses = _uses(text)
    if not is_required and ("used" in uses or (uses and _runs_in_our_environment(text))):
        return found
    would_notice = "tested" in uses or {"extended", "extended if set"} <= uses
    if value and not {BOOT, _FOR_EMPTY} & {*value.split(os.pathsep)}:
        found["PYTHONPATH"] = f"{BOOT}{os.pathsep}{value}"
    elif not value and (is_required or not would_notice):
        is_guarded = "extended if set" in uses and "extended" not in uses
        found["PYTHONPATH"] = BOOT if is_guarded else _FOR_EMPTY
    theirs = given.get("BASH_ENV", "")
    needs_trap = "bash" in text and ("replaced" in uses or would_notice)
    # bash would expand their value, which we cannot do for it.
    if needs_trap and theirs != _BASH_ENV and not re.search(r"[$`]", theirs):
        found |= {"BASH_ENV": _BASH_ENV, "GRPO_TRACE_BASH_ENV": theirs}
    return found


def _uses(text: str) -> set[_Use]:
    uses: set[_Use] = set()
    if _TEST.search(_IF_SET.sub("", text)):
        uses.add("tested")
    flat = text
    for _ in range(_DEEPEST_SUBSTITUTION):  # their spaces and quotes would end a value early
        flat = _SUBSTITUTION.sub("_", flat)
    for assignment in _ASSIGNMENT.finditer(flat):
        rest, guarded = _IF_SET.subn("", assignment["value"])
        reads = list(_VALUE.finditer(rest))
        if guarded:
            uses.add("extended if set")
        if reads or assignment["append"]:
            uses.add("extended")
        elif not guarded:
            uses.add("replaced")
        if _NO_UNSET.search(text) and any(not read["default"] for read in reads):
            uses.add("tested")
    rest, shown = _SHOWN.subn("", _TEST.sub("", _ASSIGNMENT.sub("", flat)))
    if shown:
        uses.add("shown")
    if _USED.search(rest) or _READ_ONLY.search(text) or _NO_SITE.search(text):
        uses.add("used")
    return uses


def _runs_in_our_environment(text: str) -> bool:
    """As far as can be told, each Python that the command starts lies beside ours, and so reads our `.pth` file."""
    installed = [*site.getsitepackages(), site.getusersitepackages()]
    if not any(Path(folder, "grpo_trace.pth").exists() for folder in installed) or _OTHER_ENVIRONMENT.search(text):
        return False
    named = {word for word in _WORD.findall(text) if _PYTHON_PROGRAM.fullmatch(word)}
    # A bare word that is no program is an option or a module. A path that is none follows a variable.
    programs = [shutil.which(word) or word for word in named if os.sep in word or shutil.which(word)]
    ours = os.path.realpath(os.path.dirname(sys.executable))
    return {os.path.realpath(os.path.dirname(program)) for program in programs} == {ours}


def _script_texts(command: Sequence[str]) -> Iterator[str]:
    """The command line, the scripts that it names, and those that they name. Without comments."""
    line = " ".join(command)
    yield line
    first = [Path(found) for found in [shutil.which(command[0])] if found]
    named = [*first, *_files_named(line, Path())]
    pending = list(named)
    if os.path.basename(command[0]) == "make":
        pending += [Path("Makefile"), Path("makefile")]
    seen: set[Path] = set()
    for path in pending:
        if path in seen or len(seen) == _MOST_SCRIPTS:
            continue
        seen.add(path)
        with contextlib.suppress(OSError):
            if not path.is_file():  # reading a pipe would take its text from the job
                continue
            with path.open("rb") as file:
                content = file.read(_MOST_BYTES)
            if b"\0" not in content:  # not a program
                text = _COMMENT.sub("", os.fsdecode(content))
                yield text
                if path.suffix != ".py" or path in named:
                    pending += _files_named(text, path.parent)


def _files_named(text: str, folder: Path) -> list[Path]:
    """A path after a variable, as in `$HERE/env.sh`, is looked for beside the script and in the working directory."""
    found = []
    for word in dict.fromkeys(filter(_SCRIPT_NAME.search, _WORD.findall(text))):
        after_variable = word.partition("/")[2]
        places = (os.path.expanduser(word), folder / word, folder / after_variable, after_variable)
        for place in places:
            if not word.startswith(("/dev/", "/proc/")) and os.path.isfile(place):
                found.append(Path(place))
                break
    return found
