import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from grpo_trace_collectors.ras import ask_ras


def ask(replies, timeout=30):
    """The answer, and the lines heard by a server that gives one reply to each."""

    def serve():
        with server.accept()[0] as client, client.makefile("rb") as lines:
            for reply in replies:
                heard.append(lines.readline())
                client.sendall(reply)

    heard = []
    with socket.create_server(("127.0.0.1", 0)) as server, ThreadPoolExecutor() as pool:
        pool.submit(serve)
        return ask_ras(f"127.0.0.1:{server.getsockname()[1]}", timeout), heard


@pytest.mark.parametrize("fault", ["absent_rank", "gil_held", "mismatch", "stuck_kernel"])
def test_one_status_query_returns_the_recorded_text(recordings, fault):
    status = (recordings / fault / "ras.txt").read_bytes()

    answer, heard = ask([b"SERVER PROTOCOL 2\n", b"OK\n", status])

    assert answer == status.decode()
    assert heard == [b"CLIENT PROTOCOL 2\n", b"TIMEOUT 10\n", b"STATUS\n"]


def test_another_service_on_the_port_is_asked_nothing_more():
    answer, heard = ask([b"HTTP/1.1 400 Bad Request\r\n", b""])

    assert answer.reason == "failed"
    assert heard == [b"CLIENT PROTOCOL 2\n", b""]


def test_a_closed_port_is_missing_and_a_silent_one_times_out():
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{server.getsockname()[1]}"
        assert ask_ras(address, 30).reason == "missing"
        server.listen()
        assert ask_ras(address, 0.2).reason == "timeout"


@pytest.mark.parametrize("address", ["", "host", ":1", "host:port", "host:70000", "two..dots:1"])
def test_a_bad_address_is_a_reason_and_no_exception(address):
    assert ask_ras(address, 30).reason == "failed"
