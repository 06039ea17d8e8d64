"""Installing a program beside a job, where it counts as a library and not as the user's code."""

import shutil
from pathlib import Path

# The work folder comes last, so that no program in it hides a library of the same name.
_START = """\
import os
import sys

sys.path.append({work!r})
if "LOCAL_RANK" in os.environ:
    import {program}
"""
# Each of a dozen actors imports torch, and much of that time would go to collecting garbage.
_ACTORS_START = """\
import gc
import sys

gc.set_threshold(500_000)
sys.path.append({work!r})
"""


def folder(work: Path) -> Path:
    return work / "site-packages"


def install(work: Path, *programs: str) -> dict[str, str]:
    """Gives the environment in which the job can import them."""
    folder(work).mkdir(exist_ok=True)
    for program in programs:
        shutil.move(work / f"{program}.py", folder(work))
    return {"PYTHONPATH": str(folder(work))}


def install_for_actors(work: Path, *programs: str) -> None:
    """Every process of the job imports them at its start."""
    install(work, *programs)
    imports = "".join(f"import {program}\n" for program in programs)
    (folder(work) / "sitecustomize.py").write_text(_ACTORS_START.format(work=str(work)) + imports)


def install_for_ranks(work: Path, program: str) -> dict[str, str]:
    """Gives the environment in which every rank imports it at its start, in place of any earlier one.

    A plugin would come too late: a rank connects to its rollout server before it imports any.
    """
    variables = install(work, program)
    (folder(work) / "sitecustomize.py").write_text(_START.format(work=str(work), program=program))
    return variables
