import errno
import threading

from grpo_trace.store.writer import Writer
from tests.support.waiting import wait_for


def test_a_write_that_breaks_is_told_of_and_the_next_one_runs():
    problems, written = [], []
    writer = Writer(10, problems.append)
    writer.submit(lambda: "\udcff".encode())
    writer.submit(lambda: written.append("next"))
    writer.close(60)
    assert (problems, written) == (["UnicodeEncodeError"], ["next"])


def test_a_hung_disk_blocks_no_caller_and_keeps_the_newest_writes():
    written, entered, released = [], threading.Event(), threading.Event()
    writer = Writer(3, written.append)
    writer.submit(lambda: (entered.set(), released.wait()))
    entered.wait()
    for number in range(100):
        writer.submit(lambda number=number: written.append(number))
    released.set()
    writer.close(60)
    assert written == [97, 98, 99]


def test_a_write_that_failed_is_tried_once_more_at_the_end():
    problems, written = [], []

    def write():
        if not problems:
            raise OSError(errno.ENOSPC, "full")
        written.append("at last")

    writer = Writer(10, problems.append)
    writer.submit(write)
    wait_for(lambda: problems, "the failure")
    writer.close(60)
    assert (problems, written) == (["full"], ["at last"])
