"""A scenario's run as one small file, which the diagnosis can replay without running anything."""

import math
import re
import site
import socket
import sys
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import zstandard

from grpo_trace.diagnosis.hub import Hub, for_the_hub
from grpo_trace.i18n import rendered
from grpo_trace.store.run import open_run
from grpo_trace_model.findings import Finding
from grpo_trace_model.messages import Report, decode_report, encode
from grpo_trace_model.nodes import ContactLost

SUFFIX = ".jsonl.zst"
_ENVIRONMENT = r'(?:(?<=[" `(])|(?<=\\n))/[^" ]*?(?=/(lib/python3[^/]*/site-packages|bin/(python|swift|megatron))\b)'


def stored_reports(*run_dirs: Path) -> Iterator[Report]:
    """As the hub had them: without those of a node that it had lost for good."""
    run = open_run(run_dirs)
    losses = (each for report in run.reports() for each in report.observations if isinstance(each, ContactLost))
    lost = {loss.node: loss.time for loss in losses if loss.how != "closed"} if len(run.nodes) > 1 else {}
    return (report for report in run.reports() if report.time <= lost.get(report.node, math.inf))


def record(run_dir: Path, work: Path, file: Path, *other_run_dirs: Path) -> None:
    """Keeps what the hub was given."""
    slim = map(for_the_hub, stored_reports(run_dir, *other_run_dirs))
    file.write_bytes(zstandard.compress(anonymous(b"".join(map(encode, slim)).decode(), work).encode(), 19))


def anonymous(text: str, work: Path) -> str:
    """JSON, with this machine's paths and name replaced."""
    text = text.replace(str(work), "/job")
    text = re.sub(rf'"{re.escape(socket.gethostname())}(?=(\.\d+)?")', '"node', text)
    text = re.sub(r'(?<=[" ])/[^" ]*?(?=/model-[0-9a-f]{8}-|/models--)', "/job", text)
    text = re.sub(r'(?<= )/[^" ]*\.\.\.(?=")', "...", text)  # A long command is cut, perhaps within a path.
    text = re.sub(rf' {re.escape(str(work.parent))}(?=[" ])', " /job", text)  # The lab's own command, as a server's.
    text = text.replace(tempfile.gettempdir() + "/pymp-", "/job/pymp-")
    text = re.sub(r"/tmp/ray-\w+", "/job", text)  # The home of a Ray node.
    for folder in site.getsitepackages():
        text = text.replace(folder, "/venv/lib/python3/site-packages")
    text = re.sub(_ENVIRONMENT, "/venv", text)
    return text.replace(sys.base_prefix + "/", "/usr/").replace(str(Path(sys.prefix).parent) + "/", "/")


def recorded_reports(file: Path) -> list[Report]:
    return list(map(decode_report, zstandard.decompress(file.read_bytes()).splitlines()))


def replay(job: str, reports: Iterable[Report]) -> Iterator[Finding]:
    """Every change of every finding, as the live hub gave them."""
    hub = Hub(job)
    for report in reports:
        yield from map(rendered, hub.receive(report).findings)


def replay_recording(file: Path) -> list[Finding]:
    return list(replay("job", recorded_reports(file)))
