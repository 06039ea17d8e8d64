"""The lab's Ray starts however long a busy machine keeps its agents from running."""

import os
import subprocess

from tests.support.ray import on_loopback

HOLD_THE_AGENTS = """
import os, sys, time
if any(word.endswith(("/dashboard/agent.py", "/runtime_env/agent/main.py")) for word in sys.orig_argv):
    open(f"held-{os.getpid()}", "w").close()
    while not os.path.exists("released"):
        time.sleep(0.05)
"""
DRIVER = """
import os, pathlib, ray, time
ray.init(include_dashboard=False)
while len(list(pathlib.Path().glob("held-*"))) < 2:
    time.sleep(0.05)
pathlib.Path("released").touch()
task = ray.remote(runtime_env={"env_vars": {"WORD": "served"}})(lambda: os.environ["WORD"])
print(ray.get(task.remote()))
"""


def test_a_node_is_up_before_its_agents_and_they_serve_it_afterwards(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(HOLD_THE_AGENTS)
    with on_loopback() as ray:
        environment = {**os.environ, **ray.environment, "PYTHONPATH": str(tmp_path)}
        try:
            done = subprocess.run(
                [ray.python, "-c", DRIVER], cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=400
            )
        finally:
            (tmp_path / "released").touch()
    assert (done.returncode, "served" in done.stdout.split()) == (0, True), done.stderr
