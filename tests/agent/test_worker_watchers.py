"""The workers that the agent watches itself."""

import resource
import subprocess

import psutil

from grpo_trace.agent.worker_watchers import WorkerWatchers
from grpo_trace.sources.run_settings import Options, Runtime, Settings
from grpo_trace_model.messages import Assignment


def test_more_workers_than_the_soft_limit_on_open_files_leave_the_agent_room(tmp_path):
    runtime = Runtime(tmp_path)
    runtime.save(Settings("job", Options(), [], str(tmp_path), 0, 0, 0.0, 0.0))
    watchers, limits = WorkerWatchers(runtime, lambda _: None), resource.getrlimit(resource.RLIMIT_NOFILE)
    workers = [subprocess.Popen(["sleep", "600"]) for _ in range(20)]
    try:
        resource.setrlimit(resource.RLIMIT_NOFILE, (psutil.Process().num_fds() + 10, limits[1]))
        for number, worker in enumerate(workers):
            watchers.start(Assignment(worker.pid, number, is_worker=True, has_rank=False))
        with open(__file__, "rb") as one, open(__file__, "rb") as another:
            assert one.fileno() != another.fileno()
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
        watchers.stop_all()
        for worker in workers:
            worker.kill()
            worker.wait()
