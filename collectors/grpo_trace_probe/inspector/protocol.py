"""A client sends one byte to `<pid>.inspector`, and reads an `Inspection` as JSON until the socket closes."""

SUFFIX = "inspector"
STACKS = b"s"
EVERYTHING = b"e"
STOP = b"q"
