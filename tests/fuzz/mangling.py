"""Real records and bytes, made wrong by a seed. GRPO_TRACE_TEST_FUZZ=N runs N times as many cases, with new seeds."""

import json
import os
import random
from collections import defaultdict

import msgspec
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

_TIMES = int(os.environ.get("GRPO_TRACE_TEST_FUZZ", "1"))
NAN, INFINITY = float("nan"), float("inf")
WHOLE_NUMBERS = (0, 1, -1, 2, 77, -99, 4096, 2**31, 2**32 + 1, 10**12, 2**63 - 1, -(2**63))
FRACTIONS = (0.0, -1.0, 5e-324, 1e-9, 0.5, 1e6, 4e9, 8.5e9, -8.5e9, 1e15, 1.7e308, -1.7e308)
_TEXTS = (
    "",
    " ",
    "\n",
    "\0",
    "\x1b[2J",
    "../..",
    "{0} %s",
    "步",
    "</script>",
    "x" * 5000,
    "reward",
    "POST http://[",
    "0",
)
_OTHERS = (None, True, NAN, INFINITY, 2**64, 10**400, "", "Telepathy", [], [[]], [None], {}, {"key": "x"}, 0, 1.5)


def fuzzed(cases):
    """The test is given `chance`, a `random.Random`."""
    how = settings(
        max_examples=cases * _TIMES,
        derandomize=_TIMES == 1,
        deadline=None,
        database=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    return lambda test: how(given(chance=st.integers(0, 2**64).map(Chance))(test))


class Chance(random.Random):
    def __init__(self, seed):
        super().__init__(seed)
        self._seed = seed

    def __repr__(self):
        return f"Chance({self._seed})"


def spelled_out(value):
    """As JSON, with the fields that have their default too."""
    if isinstance(value, msgspec.Struct):
        form, fields = value.__struct_config__, msgspec.structs.asdict(value)
        if form.array_like:
            return spelled_out(list(fields.values()))
        return spelled_out({"type": form.tag, **fields} if form.tag else fields)
    if isinstance(value, msgspec.Raw):
        return json.loads(bytes(value))
    if isinstance(value, dict):
        return {name: spelled_out(each) for name, each in value.items()}
    return list(map(spelled_out, value)) if isinstance(value, list | tuple) else value


def mangle_values(chance, records, changes):
    """In place. Each field of each kind is as likely as any other, and is changed in one record or in all."""
    fields = defaultdict(list)
    for record in records:
        _list_fields(record, (), fields)
    for places in chance.choices(list(fields.values()), k=changes) if fields else ():
        chosen = places if chance.random() < 0.4 else [chance.choice(places)]
        value = json.dumps(_absurd(chance, chosen[0][0][chosen[0][1]]))
        for holder, key in chosen:
            holder[key] = json.loads(value)
    return records


def mangle_bytes(chance, data):
    data = bytearray(data)
    for _ in range(chance.choice([1, 1, 2, 20])):
        at, size = chance.randrange(len(data) + 1), chance.choice([1, 1, 8, 500])
        patches = [b"", chance.randbytes(size), bytes(size), data[at : at + size] * 2, b"[" * 5000]
        data[at : at + size] = chance.choice(patches)
    return bytes(chance.choice([data, data, data, data[: chance.randrange(len(data) + 1)], data * 2]))


def as_line(record):
    return json.dumps(record, separators=(",", ":")).encode() + b"\n"


def _list_fields(value, path, fields):
    if isinstance(value, dict):
        path = (str(value["type"]),) if "type" in value and "time" in value else path
        items = [(key, key) for key in value]
    else:
        is_record = isinstance(value, list) and len(value) < 8 and len(set(map(type, value))) > 1
        is_list = isinstance(value, list)
        # The ends of a long list stand for all of it.
        keys = [key for key in range(len(value)) if is_record or "observations" in path or key < 2] if is_list else []
        items = [(key, key * is_record) for key in keys]
    for key, name in items:
        fields[(*path, name)].append((value, key))
        _list_fields(value[key], (*path, name), fields)


def _absurd(chance, value):
    """Mostly of the same type, since only that gets past the decoder."""
    if chance.random() < 0.15:
        return chance.choice(_OTHERS)
    match value:
        case bool():
            return not value
        case int() | None:
            return chance.choice(WHOLE_NUMBERS)
        case float():
            return chance.choice(FRACTIONS)
        case str():
            return chance.choice(_TEXTS)
        case list():
            return chance.choice([[], [], value[:1], value[1:], value[::-1], value * 2, [*value, 77]])
    return chance.choice([{**value, "colour": "grey"}, dict(list(value.items())[:-1])])
