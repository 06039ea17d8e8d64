"""Finds the server programs that some tests need."""

import os
import shutil
import sys
from pathlib import Path

import pytest

TOOLS = Path(__file__).parents[2] / ".tools"


def require(name, also_in=()):
    """The program's path. Without it the test skips, or fails where GRPO_TRACE_TEST_REQUIRE_ALL is set."""
    folders = [*sorted(TOOLS.glob("*/bin")), Path(sys.executable).parent, *also_in, *os.get_exec_path()]
    if path := shutil.which(name, path=os.pathsep.join(map(str, folders))):
        return Path(path)
    reason = f"{name} is not in .tools/*/bin, the virtual environment or PATH"
    if os.environ.get("GRPO_TRACE_TEST_REQUIRE_ALL"):
        pytest.fail(reason)
    pytest.skip(reason)
