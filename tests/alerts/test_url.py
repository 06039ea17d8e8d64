import pytest

from grpo_trace.alerts.url import check_webhook, split_service


@pytest.mark.parametrize("url", ["https://example.com/a+b?sign=c+d", "http://[::1]:8080/hook", "http://me:pw@host/"])
def test_a_url_without_a_service_gets_plain_json(url):
    check_webhook(url)
    assert split_service(url) == split_service(f"json+{url}") == ("json", url)


@pytest.mark.parametrize(
    ("url", "fault"),
    [
        ("", "does not start with http"),
        ("hunter2", "does not start with http"),
        ("ftp://example.com/hunter2", "does not start with http"),
        ("https:///hunter2", "has no host"),
        ("https://example.com:hunter2/", "has a bad host or port"),
        ("https://example.com/hunter2 x", "holds a space"),
        ("hunter2+https://example.com/", "names an unknown service"),
    ],
)
def test_a_bad_url_gets_one_line_that_does_not_repeat_it(url, fault):
    with pytest.raises(ValueError, match=f"^a webhook URL {fault}.*$") as refusal:
        check_webhook(url)
    assert "hunter2" not in str(refusal.value)
