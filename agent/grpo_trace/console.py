"""Our lines on the terminal."""

import contextlib
import os
import re

PREFIX = "grpo-trace: "
_CONTROL = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def inert(text: str) -> str:
    """Text from the job must not move the cursor, set colours or turn the writing direction."""
    return _CONTROL.sub(lambda match: match.group().encode("unicode_escape").decode(), text)


def show(text: str) -> None:
    """One write to standard error, so that the job's output does not cut into it. A closed stream is no error."""
    with contextlib.suppress(OSError):
        os.write(2, (inert(text) + "\n").encode(errors="backslashreplace"))


def describe_error(error: BaseException) -> str:
    """A fault of ours, for a bug report. Its text may quote the job."""
    import traceback  # the front is spared these until it needs them

    from grpo_trace_probe.redact import redact_text

    place = traceback.extract_tb(error.__traceback__)[-1]
    return redact_text(f"{type(error).__name__} at {os.path.basename(place.filename)}:{place.lineno}: {error}")


def say(line: str) -> None:
    show(PREFIX + line.replace("\n", " "))
