"""Blocks one thread in each way that the inspector knows. Each thread is named after its function."""

import asyncio
import concurrent.futures as futures
import multiprocessing
import queue
import sys
import threading
import time


def stuck(*_):
    time.sleep(1000)


def run(function, *args):
    thread = threading.Thread(target=function, args=args, name=function.__name__, daemon=True)
    thread.start()
    return thread


class Cache:
    def __init__(self):
        self._lock = threading.Lock()
        self.reentrant = threading.RLock()
        self.held = threading.Event()

    def holder(self):
        with self._lock, self.reentrant:
            self.held.set()
            stuck()

    def on_lock(self):
        with self._lock:
            pass

    def on_rlock(self):
        self.reentrant.acquire()


class Touchy:
    @property
    def trap(self):
        sys.exit("the inspector ran the job's code")

    __getattr__ = __eq__ = __len__ = trap


def on_itself(lock):
    with lock:
        time.sleep(0)
        with lock:
            pass


def on_second_lock(free, cache):
    with free, cache._lock:
        pass


def on_first_lock(lock):
    while not lock.locked():
        time.sleep(0.01)
    with lock:
        pass


def on_future(pool):
    pool.submit(stuck).result()


def on_queued_future(pool):
    futures.wait([pool.submit(stuck), pool.submit(stuck)][1:])


def on_map(pool):
    list(pool.map(stuck, [1]))


def on_process_future(future):
    future.result()


def on_pool_result(result):
    result.get()


def on_join(joined):
    joined.join()


def on_process(process):
    process.join()


def producer(results, other):
    stuck()


def on_queue(results):
    results.get()


def on_orphaned_event():
    threading.Event().wait()


def while_handling():
    try:
        raise KeyError("first")
    except KeyError:
        stuck()


async def leaf():
    await asyncio.Event().wait()


async def background():
    await asyncio.sleep(1000)


async def middle():
    await asyncio.wait([asyncio.ensure_future(leaf())])


async def root():
    kept = asyncio.ensure_future(background())
    await asyncio.gather(middle())
    await kept


def on_loop():
    asyncio.run(root())


def on_executor():
    async def main():
        pool = futures.ThreadPoolExecutor(1, "executor")
        await asyncio.get_running_loop().run_in_executor(pool, stuck)

    asyncio.run(main())


def loop_thread(loop):
    loop.run_forever()


def on_coroutine(loop):
    asyncio.run_coroutine_threadsafe(leaf(), loop).result()


if __name__ == "__main__":
    fork = multiprocessing.get_context("fork")
    process, pool, process_pool = fork.Process(target=stuck), fork.Pool(1), futures.ProcessPoolExecutor(1, fork)
    process.start()
    run(on_process_future, process_pool.submit(stuck))
    run(on_pool_result, pool.apply_async(stuck))
    run(on_process, process)
    print(process.pid, pool._pool[0].pid, *process_pool._processes, flush=True)
    cache, results, loop = Cache(), queue.Queue(), asyncio.new_event_loop()
    run(on_join, run(cache.holder))
    cache.held.wait()
    for function in (cache.on_lock, cache.on_rlock, on_orphaned_event, while_handling, on_loop, on_executor):
        run(function)
    for function in (on_future, on_queued_future, on_map):
        run(function, futures.ThreadPoolExecutor(1, function.__name__[3:]))
    run(on_itself, threading.Lock())
    run(on_second_lock, first := threading.Lock(), cache)
    run(on_first_lock, first)
    run(producer, results, Touchy())
    run(on_queue, results)
    run(loop_thread, loop)
    run(on_coroutine, loop)
    stuck()
