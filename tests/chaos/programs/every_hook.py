"""Works again for each way from the job into the probe, and that time the first call there raises."""

import json
import logging
import os
import subprocess
import sys
import traceback
import urllib.request

import requests
import torch
from accomplice import is_a_hook

logging.basicConfig(handlers=[logging.NullHandler()])
torch.set_num_threads(1)
torch.optim.SGD([torch.ones(1)])  # its imports, before the forks


def work():
    torch.manual_seed(0)
    model = torch.nn.Linear(2, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for batch in torch.utils.data.DataLoader(torch.randn(4, 2), 2):
        with sys.grpo_trace_phase("reward"):
            urllib.request.urlopen(os.environ["SCORER_URL"], b"never").read()
            requests.post(os.environ["SCORER_URL"], b"never")
        model(batch).sum().backward()
        optimizer.step()
    logging.warning("a warning")
    subprocess.run(["/bin/false"], check=False)
    torch.save(model.state_dict(), "model.pt")
    return model.weight.tolist()


def in_a_child(task):
    reader, writer = os.pipe()
    if not (child := os.fork()):
        try:
            result = task()
        except BaseException:  # noqa: BLE001
            result = traceback.format_exc()
        sys.setprofile(None)
        os.write(writer, json.dumps(result).encode())
        os._exit(0)
    os.close(writer)
    with open(reader) as file:
        result = json.load(file)
    os.waitpid(child, 0)
    return result


def site_of(frame):
    """Deeper calls are behind the same shields. Making a mark only keeps its name."""
    caller = frame.f_back
    is_deeper = "grpo_trace_probe" in caller.f_back.f_code.co_filename and caller.f_code.co_name != "attempt"
    if is_deeper or (caller.f_code.co_name, frame.f_code.co_name) == ("__call__", "__init__"):
        return None
    return f"{os.path.basename(caller.f_code.co_filename)}:{caller.f_lineno} {frame.f_code.co_name}"


def find_sites():
    sites = set()
    sys.setprofile(lambda frame, event, _: is_a_hook(frame, event) and sites.add(site_of(frame)))
    work()
    return sorted(sites - {None})


def work_with_a_fault_at(site):
    def raise_there(frame, event, _):
        if is_a_hook(frame, event) and site_of(frame) == site:
            raise RuntimeError("a planted fault")

    sys.setprofile(raise_there)
    return work()


outcomes = {site: in_a_child(lambda site=site: work_with_a_fault_at(site)) for site in in_a_child(find_sites)}
print(json.dumps({"untouched": in_a_child(work), "faulty": outcomes}))
