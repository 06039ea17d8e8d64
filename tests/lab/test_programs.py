"""Most scenarios are only replayed in the tests, so nothing else would miss one's program."""

import ast
from pathlib import Path

import lab
from lab.runner import copy_programs

TAKE_PROGRAMS = {"torchrun", "with_trl", "ray_job", "grpo"}


def test_every_program_that_a_scenario_names_is_there(tmp_path):
    named = set()
    for file in Path(lab.__file__).parent.rglob("*.py"):
        for call in ast.walk(ast.parse(file.read_text())):
            if isinstance(call, ast.Call) and getattr(call.func, "id", "") in TAKE_PROGRAMS and call.args:
                first = call.args[0]
                named |= {each.value for each in getattr(first, "elts", [first]) if isinstance(each, ast.Constant)}
    copy_programs(tmp_path)
    assert {"trl_constant", "ray_waits", "swift_broken_rewards"} <= named
    assert named - {file.stem for file in tmp_path.iterdir()} == set()
