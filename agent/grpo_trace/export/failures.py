"""Why a request failed, in a few words. An exception's own text would quote the URL."""

import requests

NO_ANSWER = "no answer in time"


def describe(error: Exception) -> str:
    if isinstance(error, requests.exceptions.SSLError):
        return "TLS failed"
    if isinstance(error, requests.exceptions.ProxyError):
        return "the proxy failed"
    if isinstance(error, requests.Timeout):
        return NO_ANSWER
    if isinstance(error, requests.ConnectionError):
        return "the connection failed"
    return type(error).__name__
