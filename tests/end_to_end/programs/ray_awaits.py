"""Waits for a call in every way at once, and prints the ways in which the inspector finds that call's task."""

import asyncio
import concurrent.futures
import json
import os
import threading

import ray

from grpo_trace_probe.inspector.answer import answer


@ray.remote(num_cpus=0, resources={"absent": 1})
class Unplaced:
    def run(self):
        pass

    def stream(self):
        yield


async def iterate(stream):
    async for _ in stream:
        pass


async def wait(awaitable):
    await asyncio.wait([asyncio.ensure_future(awaitable)])


async def first_of(reference):
    await next(asyncio.as_completed([reference]))


async def gather(awaitable):
    await asyncio.gather(awaitable)


async def plainly(awaitable):
    await awaitable


WAYS = {
    "get": ray.get,
    "wait": lambda reference: ray.wait([reference]),
    "future": lambda reference: reference.future().result(),
    "futures": lambda reference: concurrent.futures.wait([reference.future()]),
    "stream": next,
    "async stream": lambda stream: asyncio.run(iterate(stream)),
    "await": lambda reference: asyncio.run(plainly(reference)),
    "gather": lambda reference: asyncio.run(gather(reference)),
    "asyncio.wait": lambda reference: asyncio.run(wait(reference)),
    "wait_for": lambda reference: asyncio.run(asyncio.wait_for(reference, 900)),
    "as_completed": lambda reference: asyncio.run(first_of(reference)),
    "wrap_future": lambda reference: asyncio.run(wrapped(reference, plainly)),
    "gather of wrap_future": lambda reference: asyncio.run(wrapped(reference, gather)),
    "wait of wrap_future": lambda reference: asyncio.run(wrapped(reference, wait)),
}


async def wrapped(reference, way):
    await way(asyncio.wrap_future(reference.future()))


ray.init(log_to_driver=False)
actor, tasks = Unplaced.remote(), {}
for name, way in WAYS.items():
    result = actor.stream.remote() if "stream" in name else actor.run.remote()
    reference = result.completed() if "stream" in name else result
    tasks[name] = reference.task_id().hex()
    threading.Thread(target=way, args=(result,), daemon=True).start()
for _ in range(100):
    found = answer(stacks_only=False)
    seen = {task for each in found["waits"] + found["tasks"] if each.get("remote") for task in each["remote"]["tasks"]}
    if seen >= set(tasks.values()):
        break
    threading.Event().wait(0.1)
print(json.dumps({name: task in seen for name, task in tasks.items()}), flush=True)
os._exit(0)  # Its threads are still waiting.
