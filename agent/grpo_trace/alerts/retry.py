"""When a post is tried again."""

import threading
import time
from typing import Any

from urllib3 import BaseHTTPResponse, Retry
from urllib3.exceptions import InvalidHeader

RETRIES = 10
LONGEST_BACKOFF = 30.0
LONGEST_RETRY_AFTER = 300.0
BACKOFF_WHILE_CLOSING = 0.25


class _Retry(Retry):
    """urllib3's, with a back-off that the end of the job cuts short."""

    RETRY_AFTER_STATUS_CODES = frozenset({429, 503})
    closing: threading.Event

    def new(self, **changes: Any) -> "_Retry":
        retry = super().new(**changes)
        retry.closing = self.closing
        return retry

    def sleep(self, response: BaseHTTPResponse | None = None) -> None:
        try:
            asked = self.get_retry_after(response) if response else None
        except InvalidHeader:
            asked = None
        if asked:
            time.sleep(min(asked, LONGEST_RETRY_AFTER))
        elif self.closing.wait(min(self.get_backoff_time(), LONGEST_BACKOFF)):
            time.sleep(BACKOFF_WHILE_CLOSING)


def retry_policy(closing: threading.Event) -> Retry:
    retry = _Retry(
        total=RETRIES,
        other=0,  # A bad certificate does not mend.
        backoff_factor=0.5,
        allowed_methods=None,
        status_forcelist={429, *range(500, 600)},
        raise_on_status=False,
    )
    retry.closing = closing
    return retry
