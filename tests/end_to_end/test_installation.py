"""A wheel, and pip from a git URL, each in a clean environment, run a job outside the checkout."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.jobs import STALL_AFTER, WORKER, line_of

ROOT = Path(__file__).parents[2]


def run(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stderr[-3000:]
    return result.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The work tree as it stands, committed."""
    folder = tmp_path_factory.mktemp("repository")
    for name in ("agent", "collectors"):
        shutil.copytree(ROOT / name, folder / name)
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    identity = ["-c", "user.name=test", "-c", "user.email=test@localhost", "-c", "core.hooksPath=/dev/null"]
    for command in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "all"]):
        run("git", *identity, *command, cwd=folder)
    return folder


def wheel(repository, folder):
    run(sys.executable, "-m", "build", "--wheel", "--outdir", folder, repository)
    return next(folder.glob("*.whl"))


def git_url(repository, folder):
    return f"git+{repository.as_uri()}"


@pytest.mark.parametrize("source", [wheel, git_url])
def test_an_installation_finds_a_hang_and_has_no_torch(jobs, tmp_path, repository, source):
    venv = tmp_path / "venv"
    run(sys.executable, "-m", "venv", "--without-pip", venv)
    pip = [sys.executable, "-m", "pip", "--python", venv / "bin" / "python"]
    run(*pip, "install", source(repository, tmp_path))
    installed = {line.partition("==")[0].lower() for line in run(*pip, "list", "--format=freeze").splitlines()}
    assert {"grpo-trace", "py-spy"} <= {name.replace("_", "-") for name in installed}
    assert not {"torch", "numpy", "transformers"} & installed

    script = shutil.copy(WORKER, tmp_path)
    launcher = [venv / "bin" / "grpo-trace"]
    job = jobs([sys.executable, script], *STALL_AFTER, launcher=launcher, variables={"PATH": "/usr/bin:/bin"})
    job.tell("hang")
    job.wait_for_alarm(ranks=[0], location={"file": script, "line": line_of(WORKER, "# the hang"), "function": "score"})
    job.tell("finish")
    job.release()
    assert job.finish() == 0
    assert "stacks" not in job.stderr
    assert run(*launcher, "report", job.run_dir, cwd=tmp_path).startswith("STALL (resolved)")
    assert "scorer" in run(*launcher, "demo", "--list", cwd=tmp_path)
