"""A model behind an OpenAI-compatible endpoint."""

import contextlib
import os
import re
import time
from typing import Any

import httpx2
import openai
from openai.lib import rate_limit_retry_budget
from pydantic import BaseModel, Field, ValidationError

from warpsmith.agents.llm.meter import Meter, Usage
from warpsmith.agents.llm.writers import REPLY_SECONDS, PromptTooLong, Reply, Unavailable, api_key, without_key
from warpsmith.errors import InputError
from warpsmith.limits import REPLY_BYTES
from warpsmith.prompts import Prompt
from warpsmith.settings import Settings

OPENAI_URL = "https://api.openai.com/v1"
FIRST_RETRIES, RETRIES = 3, 8  # about 3 s for an endpoint that has never answered, and 40 s for one that has
PASSING_STATUSES = (408, 409, 429)  # below 500
TOO_LONG = re.compile(r"context|too long|too many tokens|maximum.{0,30}length", re.IGNORECASE)


class BrokenOff(Exception):
    """The endpoint took the request, so it may be billed, but no usable reply came."""


class Http(openai.DefaultHttpxClient):
    def send(self, *arguments: Any, **options: Any) -> httpx2.Response:
        try:
            return super().send(*arguments, **options)
        except httpx2.ReadTimeout:  # the library would ask again, which the meter could not count
            raise BrokenOff(f"sent no reply within {REPLY_SECONDS:g} s") from None


def cause_in(body: object) -> str:
    """The library's own message leaves out a cause that is not in OpenAI's form."""
    return str((isinstance(body, dict) and body.get("message")) or body or "no cause given")


class Completion(BaseModel):
    """The parts of a response that we read, as leniently as servers write them."""

    class Choice(BaseModel):
        message: dict[str, Any]
        finish_reason: str | None = None

    choices: list[Choice] = Field(min_length=1)
    usage: dict[str, Any] | None = None

    @property
    def text(self) -> str:
        content = self.choices[0].message.get("content") or ""
        parts = content if isinstance(content, list) else [{"text": content}]
        return "".join(str(part.get("text", "")) for part in parts if isinstance(part, dict))

    @property
    def fault(self) -> str:
        choice = self.choices[0]
        if choice.finish_reason == "length":
            return "the reply was cut off at the token limit; reply more briefly, with SEARCH/REPLACE blocks"
        if choice.finish_reason == "content_filter":
            return "the endpoint's content filter held back the reply, or part of it"
        if refusal := choice.message.get("refusal"):
            return f"the model refused: {str(refusal)[:300]}"
        return "" if self.text.strip() else "the reply was empty"

    def count(self, name: str, estimate: int) -> int:
        reported = (self.usage or {}).get(name)
        return reported if isinstance(reported, int) and reported > 0 else estimate


class Model:
    def __init__(self, model: str, settings: Settings, meter: Meter) -> None:
        self.name, self.model, self.settings, self.meter = f"llm:{model}", model, settings, meter
        url = (settings.base_url or os.environ.get("OPENAI_BASE_URL", "")).strip()
        key = api_key()
        if not (key.isascii() and key.isprintable()):
            raise InputError("OPENAI_API_KEY holds a character that no key has")
        if not (url or key):
            raise InputError(f"the model {model} needs OPENAI_API_KEY, or --base-url for another endpoint")
        if url and not url.startswith(("http://", "https://")):
            raise InputError(f"the endpoint {url} is no URL; write it as in http://localhost:8000/v1")
        try:
            self.client = openai.OpenAI(
                base_url=url or OPENAI_URL,
                api_key=key or "none",
                max_retries=FIRST_RETRIES,
                timeout=httpx2.Timeout(REPLY_SECONDS, connect=5.0),
                http_client=Http(follow_redirects=False),
            )
        except httpx2.InvalidURL as error:
            raise InputError(f"the endpoint is no URL: {error}") from error
        self._limit_name = "max_completion_tokens"

    def close(self) -> None:
        self.client.close()

    def write(self, prompt: Prompt) -> Reply:
        reserved, used = self.meter.reserve(self.model, str(prompt)), Usage()
        try:
            completion = self._complete(prompt, reserved.output_tokens)
            text = without_key(completion.text)
            used = Usage(
                completion.count("prompt_tokens", len(str(prompt)) // 3),
                completion.count("completion_tokens", min(len(text) // 3, reserved.output_tokens or len(text))),
            )
        except BrokenOff as error:
            used = reserved
            raise self._unavailable(str(error)) from None
        finally:
            self.meter.settle(self.model, reserved, used)
        self.client.max_retries = RETRIES
        return Reply(text, used, self.meter.price(self.model, used), without_key(completion.fault))

    def _complete(self, prompt: Prompt, most_tokens: int) -> Completion:
        for attempt in range(self.client.max_retries + 1):
            if attempt:
                time.sleep(min(8.0, 0.25 * 2**attempt))
            with rate_limit_retry_budget(REPLY_SECONDS):  # or a Retry-After above 2 minutes would not be waited for
                body = self._request(prompt, most_tokens)
            with contextlib.suppress(ValidationError):  # some gateways send their errors with status 200
                if (completion := Completion.model_validate_json(body)).choices[0].finish_reason != "error":
                    return completion
        raise self._unavailable(f"sent no completion: {body.decode(errors='replace')}")

    def _request(self, prompt: Prompt, most_tokens: int) -> bytes:
        limit_name = self._limit_name
        options: dict[str, Any] = {limit_name: most_tokens or None, "temperature": self.settings.temperature}
        try:
            with self.client.chat.completions.with_streaming_response.create(
                model=self.model,
                messages=[{"role": "system", "content": prompt.stable}, {"role": "user", "content": prompt.request}],
                **{name: value for name, value in options.items() if value is not None},
            ) as response:
                body, deadline = bytearray(), time.monotonic() + REPLY_SECONDS
                for chunk in response.iter_bytes():
                    body += chunk
                    if len(body) > REPLY_BYTES:
                        raise BrokenOff(f"sent more than the limit of {REPLY_BYTES >> 20} MiB")
                    if time.monotonic() > deadline:  # the library's timeout starts anew with each chunk
                        raise BrokenOff(f"did not finish its reply within {REPLY_SECONDS:g} s")
                return bytes(body)
        except openai.APIStatusError as error:
            status, said = error.status_code, cause_in(error.body)
            if status in (400, 422) and limit_name == "max_completion_tokens" and limit_name in said:
                self._limit_name = "max_tokens"  # the older name, which is all that some servers know
                return self._request(prompt, most_tokens)
            if status == 413 or (status in (400, 422) and TOO_LONG.search(said)):
                raise PromptTooLong(str(self._unavailable(f"finds the prompt too long: {said}"))) from None
            passing = (status >= 500 or status in PASSING_STATUSES) and error.code != "insufficient_quota"
            raise self._unavailable(f"answered {status}: {said}", lasting=not passing) from None
        except openai.APIConnectionError as error:
            raise self._unavailable(f"cannot be reached: {error.__cause__ or error}", lasting=True) from None
        except httpx2.HTTPError as error:
            raise BrokenOff(f"broke off its reply: {error}") from None

    def _unavailable(self, what: str, *, lasting: bool = False) -> Unavailable:
        url = self.client.base_url.copy_with(userinfo=b"", query=None)
        return Unavailable(" ".join(without_key(f"the endpoint {url} {what}").split())[:500], lasting=lasting)
