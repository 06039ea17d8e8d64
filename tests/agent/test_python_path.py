"""The job's `sys.path` is what it is bare, the probe gets in all the same, and the job's modules stay out of ours."""

import os
import subprocess
import sys

import pytest

from grpo_trace.agent.supervisor import job as launching
from grpo_trace.agent.supervisor import python_path
from grpo_trace.sources.run_settings import Options
from tests.probe.traced import other_pythons
from tests.support.jobs import python

SHOW = "import sys; print(sys.path); print(hasattr(sys, 'grpo_trace_phase'), file=sys.stderr)"
EXTENDING = [
    ":",
    "export PYTHONPATH=$PYTHONPATH:/x",
    'export PYTHONPATH="/x:${PYTHONPATH}"',
    'export PYTHONPATH="/x:${PYTHONPATH:-}"',
    "export PYTHONPATH+=:/x",
    "export PYTHONPATH=$PYTHONPATH:$PWD:/x",
    "export PYTHONPATH=$PWD:$PYTHONPATH",
    "export PYTHONPATH=$PYTHONPATH",
    'export PYTHONPATH="${PYTHONPATH:+$PYTHONPATH:}/x"',
    "export PYTHONPATH=/x${PYTHONPATH:+:${PYTHONPATH}}",
    'export PYTHONPATH=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)${PYTHONPATH:+:$PYTHONPATH}',
    "export PYTHONPATH=$(dirname $(realpath $0))/src:$PYTHONPATH",
    "export PYTHONPATH=`realpath -m ./src`:$PYTHONPATH",
    '. "$(dirname "$0")/guarded.sh"',
    '# [ -z "$PYTHONPATH" ]',
]
REPLACING = [
    "export PYTHONPATH=/x",
    "set -eu; PYTHONPATH=/x; export PYTHONPATH; false || test $? = 1",
    'export PYTHONPATH=/x; export PYTHONPATH="$PYTHONPATH:/y"',
    "export PYTHONPATH=${PYTHONPATH:-/x}",
    'if [ -z "$PYTHONPATH" ]; then export PYTHONPATH=/x; else export PYTHONPATH=$PYTHONPATH:/x; fi',
    '. "$(dirname "$0")/guarded.sh"; export PYTHONPATH=$PYTHONPATH:/y',
]
# Only a `.pth` file survives these.
HIDING = [
    "unset PYTHONPATH",
    "export PYTHONPATH=$PWD; cd $PYTHONPATH || exit",
    "readonly PYTHONPATH=/x; export PYTHONPATH",
    "PYTHONPATH=/x \\",
]


def bare_and_traced(folder, monkeypatch, line, interpreter, given):
    (scripts := folder / "scripts").mkdir()
    (scripts / "guarded.sh").write_text('export PYTHONPATH="${PYTHONPATH:+$PYTHONPATH:}/guarded"\n')
    (scripts / "show.py").write_text(SHOW)
    (scripts / "launch.sh").write_text(f"{line}\n{interpreter} scripts/show.py\ntrue\n")
    command, bare = ["bash", "scripts/launch.sh"], {b"PATH": os.environb[b"PATH"]}
    bare |= {} if given is None else {b"PYTHONPATH": given.encode()}
    monkeypatch.chdir(folder)
    monkeypatch.setattr(launching, "_given_environment", bare.copy)
    traced = launching.traced_environment(command, folder, Options())
    return (subprocess.run(command, env=each, capture_output=True, text=True) for each in (bare, traced))


@pytest.mark.parametrize("given", [None, "", "/theirs"])
@pytest.mark.parametrize("line", [*EXTENDING, *REPLACING, *HIDING, 'echo "with $PYTHONPATH"'])
def test_in_our_environment_any_script_keeps_its_path_and_gets_the_probe(tmp_path, monkeypatch, line, given):
    bare, traced = bare_and_traced(tmp_path, monkeypatch, line, sys.executable, given)
    assert (traced.stdout, bare.stderr, traced.stderr) == (bare.stdout, "False\n", "True\n")


@pytest.mark.parametrize("given", [None, "/theirs"])
@pytest.mark.parametrize("line", [*EXTENDING, *REPLACING, *HIDING])
def test_in_another_environment_the_path_is_kept_and_nearly_always_the_probe(tmp_path, monkeypatch, line, given):
    bare, traced = bare_and_traced(tmp_path, monkeypatch, line, other_pythons()["3.9"], given)
    assert (traced.returncode, traced.stdout) == (0, bare.stdout)
    assert traced.stderr == "True\n" or line in HIDING


def test_in_our_environment_a_script_that_echoes_its_commands_prints_the_same(tmp_path, monkeypatch):
    bare, traced = bare_and_traced(tmp_path, monkeypatch, f"exec 2>&1; set -x; {EXTENDING[1]}", sys.executable, None)
    assert traced.stdout == bare.stdout.replace("False", "True")


def test_a_guarded_extension_keeps_the_probe_without_bash():
    command = ["sh", "-c", 'PYTHONPATH="${PYTHONPATH:+$PYTHONPATH:}/x" /another/bin/python']
    assert python_path.variables({}, command, is_required=False)["PYTHONPATH"] == python_path.BOOT


def test_a_script_that_fails_on_an_unset_variable_still_fails(tmp_path, monkeypatch):
    runs = bare_and_traced(tmp_path, monkeypatch, "set -eu; export PYTHONPATH=$PYTHONPATH:/x", sys.executable, None)
    assert [run.returncode for run in runs] == [1, 1]


def test_the_users_own_bash_env_still_runs(jobs, tmp_path):
    (tmp_path / "theirs.sh").write_text("echo theirs")
    script = f"export PYTHONPATH=/x; bash -c 'echo $BASH_ENV'; {other_pythons()['3.9']} -c \"$0\""
    job = jobs(["bash", "-c", script, SHOW], variables={"BASH_ENV": str(tmp_path / "theirs.sh")})
    assert (job.finish(), job.stdout.decode().split()[:3]) == (0, ["theirs", "theirs", str(tmp_path / "theirs.sh")])
    assert "True" in job.stderr


def test_a_python_launcher_in_another_environment_finds_the_variable_unset(tmp_path, monkeypatch):
    (tmp_path / "launch.py").write_text("import os; print(os.environ.setdefault('PYTHONPATH', 'lib'))")
    interpreter = other_pythons()["3.9"]
    bare, traced = bare_and_traced(tmp_path, monkeypatch, f"{interpreter} launch.py", interpreter, None)
    assert (traced.stdout, bare.stdout.split()[0]) == (bare.stdout, "lib")


def test_a_script_on_a_pipe_is_left_for_the_job_to_read(jobs, tmp_path):
    os.mkfifo(pipe := tmp_path / "launch.sh")
    job = jobs(["sh", pipe])
    pipe.write_text("echo trained")
    assert (job.finish(), job.stdout) == (0, b"trained\n")


def test_a_job_whose_script_replaces_the_variable_keeps_its_phases(jobs):
    source = "import sys\nwith sys.grpo_trace_phase('reward'): 1 / 0"
    job = jobs(["sh", "-c", 'PYTHONPATH=/x RANK=0 LOCAL_RANK=0 exec "$@"', "sh", *python(source)])
    assert job.finish() == 1
    assert [(alarm["cause"], alarm["phase"]) for alarm in job.alarms] == [("exception", "reward")]


def test_no_module_on_the_jobs_path_gets_into_our_processes(jobs, tmp_path):
    (project := tmp_path / "project").mkdir()
    for name in ("grpo_trace", "mmap", "click", "psutil", "msgspec", "json", "queue", "msvcrt", "subprocess"):
        (project / f"{name}.py").write_text("raise SystemExit('the wrong module')")
    (project / "sitecustomize.py").write_text("print('customised')")
    job = jobs(python("print(1)"), variables={"PYTHONPATH": str(project)})
    assert (job.finish(), job.stdout, job.report()["exit_code"]) == (0, b"customised\n1\n", 0)


def test_a_library_that_only_the_variable_provides_is_still_found(tmp_path):
    (packages := tmp_path / "site-packages").mkdir()
    source = "from grpo_trace.isolation import isolate; isolate(); import sys; print(*sys.path, sep='\\n')"
    path = subprocess.check_output(python(source), env={"PYTHONPATH": f"{packages}:{tmp_path}"}, text=True).split("\n")
    assert (path[-2], str(tmp_path) in path) == (str(packages), False)
