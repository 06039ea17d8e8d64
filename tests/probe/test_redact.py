import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from grpo_trace_probe.redact import redact_arguments, redact_text, redact_url
from grpo_trace_probe.secret_names import is_secret_name


@pytest.mark.parametrize(
    ("url", "redacted"),
    [
        ("http://user:pw@scorer:8000/v1?key=abc&n=1#part", "http://scorer:8000/v1?key=***&n=***"),
        ("http://user:p/w@scorer/v1", "http://scorer/v1"),
        ("http://[::1]:80/@me", "http://[::1]:80/@me"),
        ("https://hooks.slack.com/services/T0/B0/xyz", "https://hooks.slack.com/services/***"),
    ],
)
def test_a_url_keeps_its_place_and_loses_its_secrets(url, redacted):
    assert redact_url(url) == redacted


@pytest.mark.parametrize(
    "text",
    [
        "Authorization: Bearer hunter2",
        "sent bearer hunter2",
        '{"api_key": "hunter2", "n": 1}',
        "os.environ['HF_TOKEN'] = 'hunter2'",
        "OpenAI(api_key='a hunter2')",
        "failed: password: hunter2",
        "if (api_key := 'hunter2'):",
        "password = SecretStr('hunter2')",
        "key = os.getenv('KEY', 'a)hunter2')",
        "Max retries exceeded with url: /score?sig=hunter2 (Caused by ...)",
        "Incorrect key sk-hunter2hunter2hunter2",
        "Incorrect API key provided: hunter2",
        "invalid token 'hunter2'",
        r"Invalid header value b'hunter2\n'",
        r"return character(s) in header value: 'hunter2\n'",
        "nonnumeric port: 'hunter2@scorer'",
        "No connection adapters were found for 'me:hunter2@scorer:8000/v1'",
        "URL can't contain control characters. '/v1?q=a b&sig=hunter2' (found at least ' ')",
        r"http:\/\/me:hunter2@host\/v1",
        "Command '['judge', '--token', 'hunter2']' returned non-zero exit status 1.",
        "Command '['curl', '-u', 'me:hunter2']' timed out",
        "[(b'x-api-key', b'hunter2')]",
        "Cookie: a=1; session=hunter2",
        "Authorization: ApiKey hunter2",
        'requests.post(url, auth=("me", "hunter2"))',
        'requests.post(url, headers={"X-Judge": "hunter2"})',
        'headers = {"Authorization": "Bearer " + "hunter2"}',
        'os.environ.setdefault("HF_TOKEN", "hunter2")',
        'api_key: str = "hunter2"',
        "Bad token eyJhbGciOiJIUzI1NiJ9.eyJhunter2zdWIi.hunter2",
        "Incorrect API key provided: 12345abcdef.hunter2",
        'post(url, headers={"X-Id": f"{rank}", "X-Sig": "hunter2"})',
    ],
)
def test_a_secret_in_text_is_masked(text):
    assert "hunter2" not in redact_text(text)


@pytest.mark.parametrize(
    "text",
    [
        "max_new_tokens=8 tokenizer=qwen",
        "TOKENIZERS_PARALLELISM=false",
        "eos_token='</s>'",
        "if token == 3:",
        "while (token := tokens.get()):",
        "api_key = os.environ['API_KEY']",
        "Basic use",
        "scores = logits[i:j]@weights",
        "token 151643 is out of range",
        "Command '['judge', '--max_tokens', '8']' failed",
        "generate(sampling_params={'stop': 'END'})",
        "flags = ready&mask",
        "valid = mask&labels==-100",
        "map(lambda x:x@w, rows)",
        "python -u package.module:main",
    ],
)
def test_ordinary_text_is_left_alone(text):
    assert redact_text(text) == text


def test_the_value_of_a_secret_variable_is_masked_anywhere(monkeypatch):
    monkeypatch.setenv("JUDGE_API_KEY", "plainwords")
    assert is_secret_name("JUDGE_API_KEY")
    assert redact_text("the judge refused plainwords.") == "the judge refused ***."


@pytest.mark.parametrize(
    ("variables", "flags"),
    [
        ({"JUDGE_API_KEY": "plainwords\n"}, []),
        ({"JUDGE_AUTHORIZATION": "Bearer plainwords1"}, []),
        ({"JUDGE": "https://me:plainwords@judge/"}, []),
        ({}, ["--api-key", "plainwords"]),
        ({"JUDGE_API_KEYS": "another,plainwords"}, []),
        ({}, ["--api_keys", "first", "plainwords"]),
        ({}, ["--judge", '{"auth": ["me", "plainwords"]}']),
        ({}, ["-c", "train --sk plainwords --n 1"]),
        ({}, ["+judge.api_key=plainwords"]),
        ({}, ["--judge", "https://judge/?model=refused&api_key=plainwords"]),
    ],
)
def test_a_secret_that_the_process_was_given_is_masked_where_it_stands_bare(monkeypatch, variables, flags):
    monkeypatch.setattr("sys.argv", ["train.py", *flags])
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert redact_text("the judge refused plainwords1").removesuffix("1") == "the judge refused ***"


@pytest.mark.parametrize(("value", "shown"), [("reward", "reward"), ("reward7", "***")])
def test_a_key_that_is_a_plain_word_is_a_column_and_stays_in_errors(monkeypatch, value, shown):
    for flags in (["--group_key", value], [f"data.group_key={value}"]):
        monkeypatch.setattr("sys.argv", ["train.py", *flags])
        assert redact_text(f"KeyError: '{value}'") == f"KeyError: '{shown}'"


@pytest.mark.parametrize(
    "spelling", ["a/b+c=d1", "a%2Fb%2Bc%3Dd1", "a%2fb+c%3dd1", "a%252Fb%252Bc%253Dd1", r"a\/b+c=d1"]
)
def test_a_known_secret_is_masked_in_a_urls_path_however_it_is_encoded(monkeypatch, spelling):
    monkeypatch.setenv("JUDGE_API_KEY", "a/b+c=d1")
    assert redact_url(f"http://judge/v2/{spelling}/score") == "http://judge/v2/***/score"


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(st.lists(st.sampled_from([*"\udc80é:/@?=&'\" \n[", "http://", "token", "--api-key"])).map("".join))
def test_any_text_comes_out_as_utf8(text):
    for redacted in (redact_text(text), redact_url(text), *redact_arguments([text])):
        assert redacted.encode().decode() == redacted


@pytest.mark.parametrize(
    ("known", "text"), [("a1" * 5, f"sk-{'a1' * 12}"), (f"sk-{'a1' * 12}.rest", f"sk-{'a1' * 12}.rest")]
)
def test_a_known_secret_that_overlaps_a_key_leaves_no_part_of_either(monkeypatch, known, text):
    monkeypatch.setenv("JUDGE_API_KEY", known)
    assert redact_text(f"refused {text} today") == "refused *** today"
