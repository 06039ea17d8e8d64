"""An actor fills the memory of its cgroup. The kernel kills it, or Ray's memory monitor where that sees the limit."""

import time

import ray
from stage import plant


class Buffer:
    def fill(self) -> None:
        plant()
        kept = []
        while True:
            kept.append(b"x" * (40 << 20))
            time.sleep(0.3)


ray.init(_system_config={"memory_usage_threshold": 0.7})
ray.get(ray.remote(Buffer).remote().fill.remote())
