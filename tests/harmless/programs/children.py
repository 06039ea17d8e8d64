"""Children of every start method: pools, queues, shared memory, and ends that the job takes in its stride."""

import concurrent.futures
import multiprocessing
import os
import random
import signal
import sys
import threading
import time
from multiprocessing import shared_memory

import pacing


def loss(seed):
    return random.Random(seed).random().hex()


def fill(name, queue):
    memory = shared_memory.SharedMemory(name)
    memory.buf[0] = 7
    memory.close()
    queue.put((threading.active_count(), signal.pthread_sigmask(signal.SIG_BLOCK, ())))


def with_grandchildren(method):
    with multiprocessing.get_context(method).Pool(1) as pool:
        print(pool.apply(loss, (9,)), flush=True)


def ended(context, target, *arguments):
    child = context.Process(target=target, args=arguments)
    child.start()
    if target is time.sleep:
        child.terminate()
    child.join()
    return child.exitcode


def use(method):
    context = multiprocessing.get_context(method)
    memory, queue = shared_memory.SharedMemory(create=True, size=8), context.SimpleQueue()
    print(method, ended(context, fill, memory.name, queue), queue.get(), memory.buf[0], flush=True)
    memory.close()
    memory.unlink()
    # The probe has replaced some of these targets, and they must still pickle.
    ends = [(sys.exit, 3), (os._exit, 4), (os.abort,), (int, "x"), (time.sleep, 60), (with_grandchildren, method)]
    print([ended(context, *end) for end in ends], flush=True)
    with concurrent.futures.ProcessPoolExecutor(1, context) as pool:
        print(list(pool.map(loss, range(2))), repr(pool.submit(int, "x").exception().__cause__), flush=True)


if __name__ == "__main__":
    pacing.wait_for("begin")
    random.seed(0)
    for method in ("fork", "spawn", "forkserver"):
        use(method)
    print(random.random().hex())
    pacing.wait_for("finish")
