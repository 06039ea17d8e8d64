"""An agent's side of the protocol, driven step by step."""

import time

import msgspec

from grpo_trace.cluster import wire
from grpo_trace_model import hub_protocol
from grpo_trace_model import observations as seen
from grpo_trace_model.messages import Report, encode
from tests.diagnosis.simulation import Doing, pid_of

TOKEN = b"a token for the tests"
RENDEZVOUS = hub_protocol.Rendezvous(("10.0.0.1",), 29500)


class RecordingSinks:
    sends_spans, stored = False, ()

    def __init__(self, sends_webhooks):
        self.sends_webhooks, self.changes, self.reports, self.is_closed = sends_webhooks, [], [], False

    def take(self, report):
        pass

    def publish(self, changes, steps):
        self.changes += changes

    def overview(self, reports):
        self.reports = reports

    def close(self):
        self.is_closed = True


class Peer:
    def __init__(self, connection, token):
        self.socket, self.inbox, self.said, self._sequence = connection, [], b"", 0
        asked = connection.recv(wire.CHALLENGE_BYTES)
        answered = wire.answer(token, asked)
        self.write(answered)
        self.heard = asked + (proof := connection.recv(wire.PROOF_BYTES))
        self.channel = wire.trust(token, asked, answered, proof)

    def write(self, data):
        self.said += data
        self.socket.sendall(data)

    def send(self, message):
        self.write(self.channel.seal(encode(message)))

    def until(self, kind, condition=lambda _: True):
        while True:
            while self.inbox:
                if isinstance(message := self.inbox.pop(0), kind) and condition(message):
                    return message
            data = self.socket.recv(1 << 16)
            assert data, "the hub closed the connection"
            self.heard += data
            self.inbox += map(hub_protocol.decode_from_hub, self.channel.open(data))

    def join(self, name, rendezvous=RENDEZVOUS, **more):
        self.send(hub_protocol.Hello(**{"node": name, "own_job": name, "rendezvous": rendezvous, **more}))
        return self.until(hub_protocol.Welcome | hub_protocol.Refusal)

    def report(self, *observations):
        report = Report("", self._sequence, time.time(), observations)
        self._sequence += 1
        self.send(hub_protocol.Reports((msgspec.Raw(encode(report)),)))

    def start_rank(self, rank, world_size=2):
        identity = {"pid": pid_of(rank), "role": "rank", "command": "python", "rank": rank, "world_size": world_size}
        self.report(
            seen.ProcessSeen(time=time.time(), **identity), Doing(moving=True).heartbeat(time.time(), rank, 0, 1)
        )

    def hang(self, rank):
        self.report(Doing().heartbeat(time.time(), rank, 200, 1), Doing().evidence(time.time(), rank, 200))


def is_closed(connection):
    """Waits for that, reading past what the hub had sent."""
    try:
        while connection.recv(1 << 16):
            pass
    except ConnectionResetError:
        pass
    return True
