import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.probe.traced import Job, other_pythons

PYTHONS = other_pythons()


@pytest.fixture
def job(tmp_path):
    job = Job(tmp_path)
    yield job
    job.stop()


@pytest.fixture(scope="module", params=sorted(PYTHONS))
def python(request):
    return PYTHONS[request.param]


class Scorer(BaseHTTPRequestHandler):
    """The first part of the path is a status, or `silent`."""

    def do_POST(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        action = self.path.split("/")[1].partition("?")[0]
        if action == "silent":
            self.server.closing.wait()
            return
        self.send_response(int(action))
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", "2")
        self.end_headers()
        self.wfile.write(b"{}")

    do_GET = do_POST

    def log_message(self, *args):
        pass


@pytest.fixture(scope="module")
def scorer():
    with ThreadingHTTPServer(("127.0.0.1", 0), Scorer) as server:
        server.closing = threading.Event()
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.closing.set()
        server.shutdown()
