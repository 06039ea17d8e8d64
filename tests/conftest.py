import signal

import pytest

from tests.support.jobs import starting_jobs

pytest.register_assert_rewrite("tests.harmless.comparison")


def pytest_configure():
    # Under `nohup` or `&`, every job would inherit these as ignored. A handler is not inherited.
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


def pytest_collection_modifyitems(items):
    # Files that train take minutes each. Begun last, one of them would keep the other workers waiting.
    slow = {item.path for item in items if item.get_closest_marker("swift")}
    items.sort(key=lambda item: item.path not in slow)


@pytest.fixture
def jobs(tmp_path):
    with starting_jobs(tmp_path) as start:
        yield start
