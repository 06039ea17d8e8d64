"""Names and paths from another process, made fit to store."""

from grpo_trace_probe.redact import redact_text


def encodable(text: str) -> str:
    """File names need not be UTF-8, and Python keeps their odd bytes as surrogates, which no encoder takes."""
    return text.encode(errors="replace").decode()


def shown(text: str) -> str:
    return redact_text(encodable(text))
