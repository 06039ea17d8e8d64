"""Jobs under the real `grpo-trace` command. The `jobs` fixture starts them, and ends all that they started."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import psutil
import pytest

from grpo_trace.agent.supervisor import entry
from grpo_trace.store.segments import read_segment, segments
from tests.support.waiting import wait_for

GRPO_TRACE = (str(Path(sys.executable).with_name("grpo-trace")),)
PROGRAMS = Path(__file__).parents[1] / "end_to_end" / "programs"
WORKER = PROGRAMS / "worker.py"
# For jobs without torch, which start at once even on a loaded machine.
STALL_AFTER = ("--stall-after", "3")
# Three programs in a row may each import torch, on a machine that is busy with other tests.
_PATIENCE = 240
_MARK = "TEST_JOB_MARK"


def python(source):
    return [sys.executable, "-c", source]


def two_ranks(*worker):
    """A launcher and its ranks, none of which needs torch."""
    return [sys.executable, PROGRAMS / "launcher.py", *(worker or (sys.executable, WORKER))]


def clean_environment(**variables):
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("GRPO_TRACE_", "OTEL_"))}
    return {**inherited, "NO_PROXY": "127.0.0.1", "no_proxy": "127.0.0.1", "GRPO_TRACE_LANG": "en", **variables}


def grpo_trace(*arguments, cwd=None, **variables):
    """Runs a command that ends by itself, such as `report`."""
    command, environment = [*GRPO_TRACE, *arguments], clean_environment(**variables)
    return subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True, timeout=120)


def in_namespaces(*options):
    """The start of a command that runs as in a container."""
    command = ["unshare", "--user", "--map-root-user", *options]
    if not shutil.which("unshare") or subprocess.run([*command, "true"], capture_output=True).returncode:
        pytest.skip("no namespace can be made here")
    return command


def line_of(path, marker):
    return next(number for number, line in enumerate(path.read_text().splitlines(), 1) if marker in line)


class Job:
    """Runs in `folder`, in a session of its own. With `launcher=None` it is the bare command."""

    def __init__(self, folder, command, *options, variables=(), launcher=GRPO_TRACE, run_dir="run", **popen):
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self.run_dir = folder, run_dir and folder / run_dir
        self._mark = uuid.uuid4().hex
        self._out, self._err = (folder.parent / f"{self._mark}.{name}" for name in ("out", "err"))
        if launcher:
            command = [*launcher, *(["--run-dir", self.run_dir] if run_dir else []), *options, "--", *command]
        with self._out.open("ab") as out, self._err.open("ab") as err:
            defaults = {"stdin": subprocess.DEVNULL, "stdout": out, "stderr": err, "start_new_session": True}
            environment = clean_environment(**dict(variables), **{_MARK: self._mark})
            self.process = subprocess.Popen(command, cwd=folder, env=environment, **defaults | popen)
        self.pid = self.process.pid

    @property
    def stdout(self):
        return self._out.read_bytes()

    @property
    def stderr(self):
        return self._err.read_bytes().decode(errors="backslashreplace")

    def finish(self):
        """The exit code, negative for a signal."""
        self.wait_for(lambda: self.process.poll() is not None, "the job to end")
        return self.process.returncode

    def wait_for(self, condition, what, timeout=_PATIENCE):
        try:
            return wait_for(condition, what, timeout)
        except AssertionError as error:
            raise AssertionError(f"{error}; findings: {self.changes}; standard error:\n{self.stderr[-5000:]}") from None

    def wait_for_text(self, text):
        self.wait_for(lambda: text in self.stderr, f"{text!r} on standard error")

    def wait_for_file(self, name):
        return self.wait_for(lambda: (path := self.folder / name).exists() and path.read_text(), name)

    def tell(self, name):
        """The programs take their orders from files."""
        (self.folder / name).touch()

    def release(self):
        (self.folder / "hang").unlink()

    @property
    def changes(self):
        """The whole lines of findings.jsonl."""
        with contextlib.suppress(FileNotFoundError, TypeError):
            return [json.loads(line) for line in (self.run_dir / "findings.jsonl").read_text().split("\n")[:-1]]
        return []

    @property
    def alarms(self):
        return list({change["id"]: change for change in self.changes if change["severity"] != "info"}.values())

    def wait_for_alarm(self, timeout=_PATIENCE, **fields):
        def matching():
            return [alarm for alarm in self.alarms if all(alarm[name] == value for name, value in fields.items())]

        return self.wait_for(matching, f"an alarm with {fields}", timeout)[0]

    def reports(self):
        return [each for node in self.run_dir.glob("nodes/*") for path in segments(node) for each in read_segment(path)]

    def stored(self, kind):
        return [seen for report in self.reports() for seen in report.observations if isinstance(seen, kind)]

    def report(self):
        return json.loads(grpo_trace("report", self.run_dir, "--json").stdout)

    def processes(self):
        """All that descend from it and are alive, wherever they have been orphaned to."""
        everyone = psutil.process_iter(["environ", "cmdline"])
        return [each for each in everyone if (each.info["environ"] or {}).get(_MARK) == self._mark]

    def ours(self, role, label=None):
        """Waits for the agent, or for the sidecar with a label such as `rank-1`."""

        def find():
            found = (each for each in self.processes() if (each.info["cmdline"] or [])[2:4] == [entry.__file__, role])
            return next((each for each in found if label in (None, each.info["cmdline"][-1])), None)

        return self.wait_for(find, f"the {role}")

    @property
    def runtime(self):
        return Path(self.ours("agent").info["cmdline"][-1])

    def end(self):
        """The agent is left to the last, since it removes the runtime folder."""

        def has_ended(spare_agent):
            left = self.processes()
            for each in left:
                with contextlib.suppress(psutil.Error):
                    is_agent = each.cmdline()[2:4] == [entry.__file__, "agent"]
                    each.resume() if is_agent and spare_agent else each.kill()
            return not left

        try:
            wait_for(lambda: has_ended(spare_agent=True), "the agent to end", timeout=30)
        finally:
            wait_for(lambda: has_ended(spare_agent=False), "the job's processes to end")
            self.process.wait()


@contextlib.contextmanager
def scorer():
    """A request's body names a file, and it gets no answer while that file exists."""
    closing = threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            gate = self.rfile.read(int(self.headers["Content-Length"]))
            if os.path.exists(gate):
                Path(os.fsdecode(gate)).with_name("hung").touch()
            while os.path.exists(gate) and not closing.wait(0.02):
                pass
            with contextlib.suppress(ConnectionError):
                self.send_response(200)
                self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/score"
        finally:
            closing.set()
            server.shutdown()


@contextlib.contextmanager
def starting_jobs(folder):
    """Gives a function that takes the arguments of `Job`, and the name of the job's folder as `within`."""
    with contextlib.ExitStack() as stack:
        url = stack.enter_context(scorer())

        def start(command, *options, within="job", variables=(), **keywords):
            job = Job(folder / within, command, *options, variables={"SCORER_URL": url, **dict(variables)}, **keywords)
            stack.callback(job.end)
            return job

        yield start
