"""A Flight Recorder ring, as torch writes it in JSON."""

import msgspec


class Entry(msgspec.Struct, gc=False):
    pg_id: int
    """Counts the groups that this backend has made in this process, so it differs between members."""
    process_group: tuple[str, str]
    collective_seq_id: int
    profiling_name: str
    p2p_seq_id: int = 0
    op_id: int = 0
    is_p2p: bool = False
    retired: bool = False
    state: str = ""
    # Left undecoded, because few of a ring's thousands of entries are looked at.
    input_sizes: msgspec.Raw = msgspec.Raw(b"[]")
    input_dtypes: msgspec.Raw = msgspec.Raw(b"[]")

    @property
    def done(self) -> bool:
        """Gloo's entries stay `scheduled`, and NCCL's are retired a moment after they complete."""
        return self.retired or self.state == "completed"


class Status(msgspec.Struct, frozen=True):
    last_enqueued_collective: int
    last_completed_collective: int


class Config(msgspec.Struct):
    desc: str = ""
    ranks: str = "[]"

    @property
    def members(self) -> tuple[int, ...]:
        return msgspec.json.decode(self.ranks, type=tuple[int, ...])


class Ring(msgspec.Struct):
    version: str
    pg_config: dict[str, Config] = {}
    pg_status: dict[int, Status] = {}
    entries: list[Entry] = []

    @property
    def backend(self) -> str:
        if self.entries:
            return self.entries[0].profiling_name.partition(":")[0]
        # Gloo registers a group before it is given its name.
        return "gloo" if "" in self.pg_config else "nccl"

    @property
    def used(self) -> bool:
        return bool(self.pg_config or self.pg_status or self.entries)


# Not strict, since torch writes the numbers of `pg_status` as strings.
_decoder: "msgspec.json.Decoder[Ring | list[Ring]]" = msgspec.json.Decoder(Ring | list[Ring], strict=False)


def decode_rings(data: bytes) -> list[Ring]:
    """One dump of torch's, or a JSON list of them. Raises `msgspec.DecodeError` for anything else."""
    rings = _decoder.decode(data)
    return rings if isinstance(rings, list) else [rings]
