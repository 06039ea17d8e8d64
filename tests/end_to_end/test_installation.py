"""A wheel, and pip from a git URL, each in a clean environment, run a job outside the checkout."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.jobs import STALL_AFTER, WORKER, line_of
from tests.support.swift import installation

ROOT = Path(__file__).parents[2]


def run(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stderr[-3000:]
    return result.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The work tree as it stands, committed."""
    folder = tmp_path_factory.mktemp("repository")
    for name in ("agent", "collectors", "lab"):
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


def pip(venv, *arguments):
    return run(sys.executable, "-m", "pip", "--python", venv / "bin" / "python", *arguments)


@pytest.fixture(scope="module")
def venv(request, repository, tmp_path_factory):
    """A clean environment, with grpo-trace installed from the source that is the parameter."""
    folder = tmp_path_factory.mktemp("installation")
    run(sys.executable, "-m", "venv", "--without-pip", folder / "venv")
    pip(folder / "venv", "install", "--no-compile", request.param(repository, folder))
    return folder / "venv"


def demo(venv, *arguments, cwd, **variables):
    command = [venv / "bin" / "grpo-trace", "demo", *arguments]
    environment = {**os.environ, "PATH": "/usr/bin:/bin", **variables}
    return subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)


@pytest.mark.parametrize("venv", [wheel, pytest.param(git_url, marks=pytest.mark.slow)], indirect=True)
def test_an_installation_finds_a_hang_and_has_no_torch(jobs, tmp_path, venv):
    installed = {line.partition("==")[0].lower() for line in pip(venv, "list", "--format=freeze").splitlines()}
    assert {"grpo-trace", "py-spy"} <= {name.replace("_", "-") for name in installed}
    assert not {"torch", "transformers"} & installed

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


@pytest.mark.swift
@pytest.mark.parametrize("venv", [wheel], indirect=True)
def test_the_default_demo_runs_from_a_wheel_with_the_ms_swift_on_path(venv, tmp_path):
    result = demo(venv, cwd=tmp_path, PATH=f"{installation().executable.parent}:/usr/bin:/bin")
    assert result.returncode == 0, result.stderr
    assert "reward.py:17" in result.stdout


@pytest.mark.parametrize("venv", [wheel], indirect=True)
def test_the_default_demo_says_that_it_needs_ms_swift(venv, tmp_path):
    result = demo(venv, cwd=tmp_path)
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert "needs ms-swift" in result.stderr


@pytest.mark.parametrize("venv", [wheel], indirect=True)
def test_an_installation_says_how_to_get_the_lab_and_imports_no_other(venv, tmp_path):
    assert not list(venv.glob("lib/*/site-packages/lab"))
    (tmp_path / "lab").mkdir()
    for name in ("__init__.py", "demo.py"):
        (tmp_path / "lab" / name).write_text("raise SystemExit('the wrong lab')")
    for argument in ("--list", "segfault"):
        result = demo(venv, argument, cwd=tmp_path, PYTHONPATH=str(tmp_path))
        assert (result.returncode, result.stderr.count("\n")) == (2, 1)
        assert "clone grpo-trace's repository, and in the clone run pip install -e" in result.stderr
