"""Which service a webhook URL is for. The URL is a secret, so no message repeats it."""

from grpo_trace.export.address import check_http_url

SERVICES = {
    "json": "grpo_trace.alerts.plain:payload",
}
"""The name in `name+https://...`, and the function from an `Alert` to that service's JSON."""


def split_service(url: str) -> tuple[str, str]:
    """The service's name, and the URL to post to."""
    name, plus, rest = url.partition("+")
    return (name.lower(), rest) if plus and name.isalnum() else ("json", url)


def check_webhook(url: str) -> None:
    service, address = split_service(url)
    check_http_url(address, "a webhook URL", "https://example.com/hook")
    if service not in SERVICES:
        raise ValueError(f"a webhook URL names an unknown service before its '+'; known: {', '.join(SERVICES)}")
