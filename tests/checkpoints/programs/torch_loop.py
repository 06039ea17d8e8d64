"""A plain loop that saves every second step under a temporary name. With `DIE_AT` it is killed within that save."""

import io
import os
import signal
from pathlib import Path

import torch

model = torch.nn.Linear(2, 2)
optimizer = torch.optim.Adam(model.parameters())
done = 0
path = os.environ.get("GRPO_TRACE_RESUME_FROM")
if path and not os.environ.get("IGNORES_THE_PATH"):
    if os.environ.get("WARMS_UP"):
        model(torch.ones(2)).sum().backward()
    state = torch.load(io.BytesIO(Path(path).read_bytes()) if os.environ.get("READS_IT_FIRST") else path)
    model.load_state_dict(state["model"])
    optimizer.load_state_dict(state["optimizer"])
    done = state["step"]
print(done)
for step in range(done + 1, 9):
    model(torch.ones(2)).sum().backward()
    optimizer.step()
    torch.save({"gradient": model.weight.grad}, f"debug-{step}.pt")
    if step % 2 == 0:
        if os.environ.get("DIE_AT") == str(step):
            with open("latest.pt.part", "wb") as file:
                file.write(b"PK")
            os.kill(os.getpid(), signal.SIGKILL)
        torch.save({"model": model.state_dict(), "optimizer": optimizer.state_dict(), "step": step}, "latest.pt.part")
        os.replace("latest.pt.part", "latest.pt")
