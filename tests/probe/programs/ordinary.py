"""Does many things that pass through hooks, and prints all that a job could notice about them."""

import faulthandler
import inspect
import logging
import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
import threading
import traceback
import urllib.request
import warnings


class Noisy(urllib.request.BaseHandler):
    def http_open(self, request):
        warnings.warn("blame the caller of open", stacklevel=5)
        raise ValueError("no way")


def fail():
    opener = urllib.request.OpenerDirector()
    opener.add_handler(Noisy())
    opener.open("http://127.0.0.1/")


class Holder:
    leave = sys.exit


if __name__ == "__main__":
    logging.basicConfig(format="%(filename)s:%(lineno)d %(funcName)s %(message)s")
    logging.warning("careful")
    print([entry for entry in sys.path if "probe" in entry], len(sys.meta_path), type(logging.__spec__.loader))
    print(sys.excepthook is sys.__excepthook__, faulthandler.is_enabled(), signal.getsignal(signal.SIGURG))
    print(inspect.signature(urllib.request.OpenerDirector.open).parameters.keys(), sys.exit, os._exit.__name__)
    print(pickle.loads(pickle.dumps(os._exit)) is os._exit)
    try:
        fail()
    except ValueError:
        traceback.print_exc()
        logging.exception("caught")
    thread = threading.Thread(target=fail, name="worker")
    thread.start()
    thread.join()
    while os.path.exists(f"/proc/self/task/{thread.native_id}"):
        pass
    print(len(threading.enumerate()), signal.pthread_sigmask(signal.SIG_BLOCK, ()), flush=True)
    if os.fork() == 0:  # Warns from Python 3.12 if there is another thread.
        os._exit(0)
    os.wait()
    child = multiprocessing.get_context("fork").Process(target=fail, name="child")
    child.start()
    child.join()
    print(child.exitcode, subprocess.run(["sh", "-c", "kill -9 $$"]).returncode)
    try:
        Holder().leave(3)
    except SystemExit as leaving:
        print(leaving.code)
    fail()
