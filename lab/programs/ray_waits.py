"""A controller with a few actors. Its first argument names the way in which it waits, and a fault comes in step 3."""

import asyncio
import contextlib
import os
import sys
import threading
import time
import urllib.request
from collections.abc import Callable, Iterator
from typing import Any

import ray
from ray.util import ActorPool
from ray.util.placement_group import placement_group
from ray.util.queue import Empty, Queue
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy
from stage import plant

FAULTY_STEP = 3
SLOW_SECONDS = float(os.environ.get("SLOW_SECONDS", "20"))


class Trainer:
    def update(self, step: int, batch: object = None) -> None:
        time.sleep(0.3)

    def train(self) -> bool:
        time.sleep(0.8)
        return True

    def ping(self) -> bool:
        return True


class Sandbox:
    def run(self, step: int) -> None:
        if step == FAULTY_STEP:
            plant()
            threading.Event().wait()

    def stream(self, step: int) -> Iterator[int]:
        yield step
        self.run(step)


class Judge:
    def __init__(self) -> None:
        self.stopping = threading.Event()

    def serve(self) -> None:
        self.stopping.wait()

    def score(self, step: int) -> None:
        if step == FAULTY_STEP:
            urllib.request.urlopen(os.environ["SCORER_URL"], b'{"rank": 1, "completions": []}').read()

    def ping(self) -> bool:
        return True


class Server:
    async def generate(self, step: int, seconds: float | None = None) -> None:
        if seconds:
            for _ in range(int(seconds * 5)):
                await asyncio.sleep(0.2)
        elif step == FAULTY_STEP:
            plant()
            self.reply: asyncio.Future[None] = asyncio.get_running_loop().create_future()
            await self.reply


class AgentLoop:
    """It answers at once, and goes on in the background."""

    def __init__(self, server: Any) -> None:
        self.server, self.finished = server, 0
        self.tasks: list[asyncio.Task[None]] = []

    async def start(self, step: int, seconds: float | None = None) -> None:
        self.tasks.append(asyncio.create_task(self.episode(step, seconds)))

    async def episode(self, step: int, seconds: float | None) -> None:
        await asyncio.gather(*(self.server.generate.remote(step, seconds) for _ in range(2)))
        if seconds == 0:
            await self.call_tool(step + 1)
        self.finished += 1

    async def call_tool(self, step: int) -> None:
        if step == FAULTY_STEP:
            plant()
            self.tool_done = asyncio.Event()
            await self.tool_done.wait()

    async def count(self) -> int:
        return self.finished


class Producer:
    async def fit(self) -> None:
        self.resumed = asyncio.Event()
        await asyncio.gather(self.monitor(), self.produce())

    async def monitor(self) -> None:
        while True:
            await asyncio.sleep(2)

    async def produce(self) -> None:
        plant()
        await self.resumed.wait()


class Permits:
    def __init__(self) -> None:
        self.permits = asyncio.Semaphore(1)

    async def acquire(self) -> None:
        await self.permits.acquire()

    async def release(self) -> None:
        self.permits.release()


class Prefetcher:
    def __init__(self) -> None:
        self.finished = 0

    def start(self, step: int, seconds: float | None = None) -> None:
        threading.Thread(target=self.fetch, args=(step,), daemon=True).start()

    def fetch(self, step: int) -> None:
        Sandbox().run(step)
        self.finished += 1

    def count(self) -> int:
        return self.finished


class Learner:
    def step(self, step: int, sampler: Any, learner: Any) -> None:
        ray.get(sampler.sample.remote(step, learner))

    def weights(self) -> int:
        return 0


class Sampler:
    def sample(self, step: int, learner: Any) -> None:
        if step == FAULTY_STEP:
            plant()
            ray.get(learner.weights.remote())


class Engine:
    def __init__(self, load_seconds: float | None = 0.0) -> None:
        if load_seconds is None:
            plant()
            self.loaded = threading.Lock()
            self.loaded.acquire()
            self.loaded.acquire()
        time.sleep(load_seconds or 0)

    def ready(self) -> bool:
        return True


class Rank:
    def __init__(self) -> None:
        import torch

        torch.distributed.init_process_group("gloo")

    def gather_weights(self) -> None:
        import torch

        torch.distributed.all_reduce(torch.ones(1))


def verify(step: int) -> None:
    if step == FAULTY_STEP:
        plant()
        os.read(os.pipe()[0], 1)


def evaluate() -> None:
    time.sleep(SLOW_SECONDS / 4)


class Buffer:
    def __init__(self) -> None:
        self.items: asyncio.Queue[int] = asyncio.Queue()

    async def add(self, item: int) -> None:
        self.items.put_nowait(item)

    async def take(self, count: int) -> list[int]:
        return [await self.items.get() for _ in range(count)]

    async def size(self) -> int:
        return self.items.qsize()


class Collector:
    def collect(self, put: Callable[[int], object], last: int) -> None:
        for item in range(last):
            time.sleep(1)
            put(item)
        plant()
        raise ValueError("the prompt is too long")

    def collect_in_a_thread(self, buffer: Any, last: int) -> None:
        threading.Thread(target=self.collect, args=(buffer.add.remote, last), daemon=True).start()


class Cache:
    def __init__(self) -> None:
        self.weights, self.blocks, self.both = threading.Lock(), threading.Lock(), threading.Barrier(2)

    def generate(self) -> None:
        with self.blocks:
            self.both.wait()
            with self.weights:
                pass

    def update(self) -> None:
        with self.weights:
            self.both.wait()
            plant()
            with self.blocks:
                pass


class Router:
    async def version(self) -> int:
        return 1

    async def route(self, client: Any, router: Any) -> None:
        plant()
        ray.get(client.ask.remote(router))


class Client:
    async def ask(self, router: Any) -> None:
        await router.version.remote()


def start(class_or_function: object, *arguments: object, **options: object) -> Any:
    return ray.remote(num_cpus=0, **options)(class_or_function).remote(*arguments)


def steps() -> Iterator[tuple[int, Any]]:
    trainer = start(Trainer)
    for step in range(1, FAULTY_STEP + 2):
        yield step, trainer
        ray.get(trainer.update.remote(step))


def argument() -> None:
    sandbox = start(Sandbox)
    for step, trainer in steps():
        ray.get(trainer.update.remote(step, sandbox.run.remote(step)))


def queued() -> None:
    sandbox = start(Sandbox)
    for step, _ in steps():
        sandbox.run.remote(step)
        ray.get(sandbox.run.remote(0))


def stream() -> None:
    sandbox = start(Sandbox)
    for step, _ in steps():
        for item in sandbox.stream.remote(step):
            ray.get(item)


def task() -> None:
    for step, _ in steps():
        pending = [start(verify, 0), start(verify, step)]
        while pending:
            _, pending = ray.wait(pending, timeout=1)


def scorer() -> None:
    judge = start(Judge, max_concurrency=4)
    judge.serve.remote()

    def check_health() -> None:
        while ray.get(judge.ping.remote()):
            time.sleep(0.5)

    threading.Thread(target=check_health, daemon=True).start()
    for step, _ in steps():
        ray.get(judge.score.remote(step))


def poll(seconds: Callable[[int], float | None] = lambda step: None, agent: Any = None) -> None:
    agent = agent or start(AgentLoop, start(Server))
    for step, _ in steps():
        ray.get(agent.start.remote(step, seconds(step)))
        while ray.get(agent.count.remote()) < step:
            time.sleep(0.5)


def tool() -> None:
    poll(lambda step: 0)


def thread() -> None:
    poll(agent=start(Prefetcher))


def monitor() -> None:
    ray.get(start(Producer).fit.remote())


def slots() -> None:
    permits = start(Permits, max_concurrency=3)

    async def episode() -> None:
        await permits.acquire.remote()
        plant()
        await permits.release.remote()

    async def rollout() -> None:
        await asyncio.gather(*(episode() for _ in range(6)))

    asyncio.run(rollout())


def cycle() -> None:
    learner, sampler = start(Learner), start(Sampler)
    for step in range(1, FAULTY_STEP + 1):
        ray.get(learner.step.remote(step, sampler, learner))


def constructor() -> None:
    engines = [start(Engine, 0.0, num_gpus=1), start(Engine, None, num_gpus=1)]
    ray.get([engine.ready.remote() for engine in engines])


def group() -> None:
    bundles = placement_group([{"GPU": 1}] * 4)
    plant()
    ray.get(bundles.ready())


def held() -> None:
    engines = [start(Engine, num_gpus=1) for _ in range(3)]
    plant()
    ray.get([engine.ready.remote() for engine in engines])


def one_rank() -> None:
    world = {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "29500"}
    ranks = [start(Rank, runtime_env={"env_vars": {**world, "RANK": str(rank)}}) for rank in range(2)]
    ray.get([rank.gather_weights.remote() for rank in ranks])
    plant()
    ray.get(ranks[0].gather_weights.remote())


def turns() -> None:
    """Each task needs both GPUs, so the last waits for all the others, while a call serves for the whole run."""
    judge = start(Judge, max_concurrency=4)
    judge.serve.remote()
    waiting = [start(evaluate, num_gpus=2) for _ in range(4)]
    ray.get(waiting[-1])


def pool() -> None:
    """A task feeds a queue from a pool of actors."""

    def produce(queue: Queue) -> None:
        sandboxes = ActorPool([start(Sandbox), start(Sandbox)])
        for result in sandboxes.map(lambda sandbox, step: sandbox.run.remote(step), range(8)):
            queue.put(result)

    queue = Queue(actor_options={"num_cpus": 0})
    start(produce, queue)
    while True:
        with contextlib.suppress(Empty):
            queue.get(timeout=1)


def dead_thread() -> None:
    buffer, collector = start(Buffer), start(Collector)
    ray.get(collector.collect_in_a_thread.remote(buffer, FAULTY_STEP))
    while ray.get(buffer.size.remote()) <= FAULTY_STEP:
        time.sleep(0.5)


def unfetched_error() -> None:
    queue, collector = Queue(actor_options={"num_cpus": 0}), start(Collector)
    collector.collect.remote(queue.put, FAULTY_STEP)
    while True:
        queue.get()


def lock_order() -> None:
    cache = start(Cache, max_concurrency=2)
    ray.get([cache.generate.remote(), cache.update.remote()])


def blocked_loop() -> None:
    router = start(Router)
    ray.get(router.route.remote(start(Client), router))


def polled() -> None:
    """Short steps that the driver only polls for, beside a call that serves for the whole run."""
    judge, trainer = start(Judge), start(Trainer)
    judge.serve.remote()
    ends = time.monotonic() + SLOW_SECONDS
    while time.monotonic() < ends:
        step = trainer.train.remote()
        while not ray.wait([step], timeout=0)[0]:
            time.sleep(0.2)


def filling() -> None:
    """One call collects a batch from many brief ones."""
    buffer, collector = start(Buffer), start(Collector)
    collector.collect_in_a_thread.remote(buffer, 10 * int(SLOW_SECONDS))
    ray.get(buffer.take.remote(int(SLOW_SECONDS)))


def services() -> None:
    """Calls that serve for the whole run, beside steps that always give the same answer. Each ends in another way."""
    bundles = placement_group([{"GPU": 1}])
    judge = start(Judge, max_concurrency=4, num_gpus=1, scheduling_strategy=PlacementGroupSchedulingStrategy(bundles))
    permits, trainer = start(Permits), start(Trainer)
    serving = [judge.serve.remote(), permits.acquire.remote(), permits.acquire.remote()]
    ends = time.monotonic() + SLOW_SECONDS
    while time.monotonic() < ends and ray.get(trainer.train.remote()):
        time.sleep(0.3)
    ray.cancel(serving[-1])
    ray.util.remove_placement_group(bundles)
    time.sleep(10)


def slow() -> None:
    engine = start(Engine, SLOW_SECONDS * 0.6, num_gpus=1)
    ray.get(engine.ready.remote())
    poll(lambda step: SLOW_SECONDS if step == FAULTY_STEP else 0.2)


if __name__ == "__main__":
    ray.init()
    globals()[sys.argv[1]]()
