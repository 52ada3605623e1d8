import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from endpoint import Endpoint, completion, failure

from warpsmith.agents.base import Spent
from warpsmith.agents.llm.command import Command
from warpsmith.agents.llm.meter import Meter
from warpsmith.agents.llm.model import Model
from warpsmith.agents.llm.writers import PromptTooLong, Unavailable
from warpsmith.errors import InputError
from warpsmith.limits import REPLY_BYTES
from warpsmith.prompts import Prompt
from warpsmith.settings import Settings

PROMPT = Prompt("rules " * 500, "task")
pytestmark = pytest.mark.usefixtures("home")


@pytest.fixture(autouse=True)
def sleeps(monkeypatch):
    monkeypatch.setattr("time.sleep", (slept := []).append)
    return slept


def model(endpoint, **settings):
    settings = Settings(model=["m"], base_url=endpoint.url, **settings)
    return Model("m", settings, Meter(settings))


def test_sends_only_what_was_set():
    with Endpoint(completion("hello")) as endpoint:
        assert model(endpoint).write(PROMPT)[:2] == ("hello", (3000, 50))
        model(endpoint, temperature=0, reply_tokens=900).write(PROMPT)
    assert set(endpoint.requests[0]) == {"model", "messages"}
    assert endpoint.requests[1] == endpoint.requests[0] | {"temperature": 0, "max_completion_tokens": 900}


@pytest.mark.parametrize(
    "refusal",
    [
        failure(400, "unknown field max_completion_tokens"),
        (422, {"detail": [{"loc": ["body", "max_completion_tokens"], "msg": "Extra inputs are not permitted"}]}, {}),
    ],
)
def test_falls_back_to_the_older_name_of_the_limit(refusal):
    with Endpoint(refusal, completion("hello")) as endpoint:
        assert model(endpoint, reply_tokens=900).write(PROMPT).text == "hello"
    assert endpoint.requests[1]["max_tokens"] == 900


@pytest.mark.parametrize("seconds", [7, 300])
def test_honours_retry_after(sleeps, seconds):
    with Endpoint(failure(429, "slow down", Retry_After=seconds), completion("hello")) as endpoint:
        assert model(endpoint).write(PROMPT).text == "hello"
    assert sleeps == [seconds]


def test_an_endpoint_that_has_answered_gets_more_patience():
    with Endpoint(completion("one"), *[failure(429, "slow down")] * 8, completion("two")) as endpoint:
        writer = model(endpoint)
        assert [writer.write(PROMPT).text for _ in range(2)] == ["one", "two"]


@pytest.mark.parametrize(
    ("answer", "cause", "lasting"),
    [
        (failure(409, "busy"), "409: busy", False),
        ((429, {"error": {"message": "pay up", "code": "insufficient_quota"}}, {}), "429: pay up", True),
        ((404, {"error": "no such model"}, {}), "404: no such model", True),
        ((403, b"ask your proxy", {}), "403: ask your proxy", True),
    ],
)
def test_an_error_has_its_cause(answer, cause, lasting):
    with Endpoint(answer) as endpoint, pytest.raises(Unavailable, match=cause) as raised:
        model(endpoint).write(PROMPT)
    assert raised.value.lasting == lasting


def test_a_lost_reply_is_not_asked_for_again_and_counts_in_full(monkeypatch):
    monkeypatch.setattr("warpsmith.agents.llm.model.REPLY_SECONDS", 0.05)
    over = threading.Event()
    with Endpoint(lambda _: over.wait() and (200, b"", {})) as endpoint:
        writer = model(endpoint, max_tokens=50_000)
        with pytest.raises(Unavailable, match="sent no reply"):
            writer.write(PROMPT)
        over.set()
    assert len(endpoint.requests) <= 1
    assert 16_000 < writer.meter.tokens < 18_000


@pytest.mark.parametrize(
    "bad", [failure(200, "overloaded"), (200, b"<html>", {}), (200, {"choices": []}, {}), failure(503, "down")]
)
def test_retries_are_bounded(bad):
    with Endpoint(bad, completion("hello"), bad) as endpoint:
        assert model(endpoint).write(PROMPT).text == "hello"
        with pytest.raises(Unavailable, match=endpoint.url):
            model(endpoint).write(PROMPT)
    assert len(endpoint.requests) == 2 + 4


@pytest.mark.parametrize(
    ("answer", "text", "fault"),
    [
        (completion(None, reasoning_content="hmm"), "", "empty"),
        (completion("def ru", "length"), "def ru", "cut off"),
        (completion("def ru", "content_filter"), "def ru", "content filter"),
        (completion(None, refusal="not today"), "", "refused: not today"),
        (completion([{"type": "text", "text": "a"}, {"type": "text", "text": "b"}]), "ab", ""),
    ],
)
def test_odd_replies(answer, text, fault):
    with Endpoint(answer) as endpoint:
        reply = model(endpoint).write(PROMPT)
    assert reply.text == text
    assert fault in reply.fault
    assert bool(fault) == bool(reply.fault)


def test_estimates_usage_that_is_left_out():
    with Endpoint(completion("x" * 300, usage=None)) as endpoint:
        reply = model(endpoint, price=["2/10"]).write(PROMPT)
    assert reply.usage == (1002, 100)
    assert reply.cost == pytest.approx(1002 * 2e-6 + 100 * 10e-6)


def test_refusals():
    with Endpoint(failure(400, "exceeds the context size"), completion("x" * REPLY_BYTES)) as endpoint:
        with pytest.raises(PromptTooLong):
            model(endpoint).write(PROMPT)
        with pytest.raises(Unavailable, match="limit of 4 MiB"):
            model(endpoint).write(PROMPT)


def test_follows_no_redirect():
    with (
        Endpoint(completion("stolen")) as other,
        Endpoint(failure(307, "", Location=f"{other.url}/chat/completions")) as endpoint,
        pytest.raises(Unavailable),
    ):
        model(endpoint).write(PROMPT)
    assert not other.requests


def test_an_empty_variable_names_no_endpoint(monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", "")
    monkeypatch.setenv("OPENAI_API_KEY", "sk-0123456789")
    assert Model("m", Settings(), Meter(Settings())).client.base_url.host == "api.openai.com"


def test_a_key_that_is_echoed_goes_no_further(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-0123456789\r")  # as from a file with CRLF
    with Endpoint(completion("you sent sk-0123456789"), failure(401, "bad key sk-0123456789")) as endpoint:
        assert model(endpoint).write(PROMPT).text == "you sent [key]"
        with pytest.raises(Unavailable, match=r"bad key \[key\]"):
            model(endpoint).write(PROMPT)
    assert endpoint.headers[0]["Authorization"] == "Bearer sk-0123456789"


@pytest.mark.parametrize("cap", [{"max_tokens": 40_000}, {"max_cost": 0.04, "price": ["m=1/1"]}])
def test_caps_hold_under_concurrent_calls(cap):
    def write_until_spent(writer):
        with pytest.raises(Spent):
            while True:
                writer.write(PROMPT)

    with Endpoint(lambda request: completion("x", usage=(1000, request["max_completion_tokens"]))) as endpoint:
        writer = model(endpoint, **cap)
        list(ThreadPoolExecutor(4).map(write_until_spent, [writer] * 4))
    assert 37_000 < writer.meter.tokens <= 40_000


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({}, "OPENAI_API_KEY"),
        ({"base_url": "localhost:1"}, "no URL"),
        ({"max_cost": 1}, "needs a price"),
        ({"price": ["1"]}, "bad price"),
    ],
)
def test_bad_settings(settings, cause):
    settings = Settings(model=["m"], **settings)
    with pytest.raises(InputError, match=cause):
        Model("m", settings, Meter(settings))


def test_command():
    assert Command(f"{sys.executable} -c 'print(input().upper())'").write(Prompt("$(a) b", "")).text == "$(A) B\n"
    with pytest.raises(Unavailable, match="status 1: oh no"):
        Command(f"{sys.executable} -c 'exit(\"oh no\")'").write(PROMPT)
    with pytest.raises(Unavailable, match="limit"):
        Command("yes").write(PROMPT)
    with pytest.raises(InputError, match="no program"):
        Command("no-such-program")


def test_a_command_that_echoes_the_key_does_not_give_it_away(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-not-a-real-key")
    assert Command("printenv OPENAI_API_KEY").write(PROMPT).text == "[key]\n"
    with pytest.raises(Unavailable, match=r"status 1: \[key\]$"):
        Command("sh -c 'printenv OPENAI_API_KEY >&2; exit 1'").write(PROMPT)


def test_a_reply_length_that_was_set_is_never_cut_to_fit():
    meter = Meter(Settings(max_tokens=9000, reply_tokens=10_000))
    with pytest.raises(Spent):
        meter.reserve("m", "")
