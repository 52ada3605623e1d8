"""Whoever answers a prompt: a model behind an OpenAI-compatible endpoint, or a program."""

import contextlib
import os
import re
import shlex
import shutil
import signal
import subprocess
import tempfile
import time
from typing import Any, NamedTuple, Protocol

import httpx2
import openai
from pydantic import BaseModel, Field, ValidationError

from warpsmith.agents.llm.meter import Meter, Usage
from warpsmith.errors import InputError
from warpsmith.lifetime import die_with_parent
from warpsmith.limits import REPLY_BYTES
from warpsmith.prompts import Prompt
from warpsmith.settings import Settings

RETRIES = 3
REPLY_SECONDS = 900.0
TOO_LONG = re.compile(r"context|too long|too many tokens|maximum.{0,30}length", re.IGNORECASE)


class Reply(NamedTuple):
    text: str
    usage: Usage = Usage()
    cost: float = 0.0
    fault: str = ""  # why its text cannot be used


class Unavailable(Exception):
    """There is no reply. If `lasting`, asking again is no use."""

    def __init__(self, message: str, *, lasting: bool = False) -> None:
        super().__init__(message)
        self.lasting = lasting


class PromptTooLong(Unavailable):
    pass


class Writer(Protocol):
    name: str

    def write(self, prompt: Prompt) -> Reply: ...
    def close(self) -> None: ...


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

    def count(self, name: str, estimate: int) -> int:
        reported = (self.usage or {}).get(name)
        return reported if isinstance(reported, int) and reported > 0 else estimate


class Model:
    def __init__(self, model: str, settings: Settings, meter: Meter) -> None:
        self.name, self.model, self.settings, self.meter = f"llm:{model}", model, settings, meter
        url, self._key = settings.base_url or os.environ.get("OPENAI_BASE_URL"), os.environ.get("OPENAI_API_KEY")
        if not (url or self._key):
            raise InputError(f"the model {model} needs OPENAI_API_KEY, or --base-url for another endpoint")
        if url and not url.startswith(("http://", "https://")):
            raise InputError(f"the endpoint {url} is no URL; write it as in http://localhost:8000/v1")
        try:
            self.client = openai.OpenAI(
                base_url=url,
                api_key=self._key or "none",
                max_retries=RETRIES,  # the client waits as long as Retry-After says
                timeout=httpx2.Timeout(REPLY_SECONDS, connect=5.0),
                http_client=openai.DefaultHttpxClient(follow_redirects=False),
            )
        except httpx2.InvalidURL as error:
            raise InputError(f"the endpoint is no URL: {error}") from error
        self._limit_name = "max_completion_tokens"

    def close(self) -> None:
        self.client.close()

    def _without_key(self, text: str) -> str:
        return text.replace(self._key, "[key]") if self._key and len(self._key) >= 8 else text

    def write(self, prompt: Prompt) -> Reply:
        reserved, used = self.meter.reserve(self.model, str(prompt)), Usage()
        try:
            completion = self._complete(prompt, reserved.output_tokens)
            text = self._without_key(completion.text)
            used = Usage(
                completion.count("prompt_tokens", len(str(prompt)) // 3),
                completion.count("completion_tokens", min(len(text) // 3, reserved.output_tokens or len(text))),
            )
        finally:
            self.meter.settle(self.model, reserved, used)
        fault = ""
        if completion.choices[0].finish_reason == "length":
            fault = "the reply was cut off at the token limit; reply more briefly, with SEARCH/REPLACE blocks"
        elif not text.strip():
            fault = "the reply was empty"
        return Reply(text, used, self.meter.price(self.model, used), fault)

    def _complete(self, prompt: Prompt, most_tokens: int) -> Completion:
        for attempt in range(RETRIES + 1):
            body = self._request(prompt, most_tokens)
            with contextlib.suppress(ValidationError):  # some gateways send their errors with status 200
                if (completion := Completion.model_validate_json(body)).choices[0].finish_reason != "error":
                    return completion
            time.sleep(0.25 * 2**attempt * (attempt < RETRIES))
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
                body = bytearray()
                for chunk in response.iter_bytes():
                    if len(body := body + chunk) > REPLY_BYTES:
                        raise self._unavailable(f"sent more than the limit of {REPLY_BYTES >> 20} MiB")
                return bytes(body)
        except openai.APIStatusError as error:
            status = error.status_code
            if status in (400, 422) and limit_name == "max_completion_tokens" and limit_name in error.message:
                self._limit_name = "max_tokens"  # the older name, which is all that some servers know
                return self._request(prompt, most_tokens)
            if status in (400, 413) and TOO_LONG.search(error.message):
                raise PromptTooLong(str(self._unavailable(f"finds the prompt too long: {error.message}"))) from None
            raise self._unavailable(
                f"answered {status}: {error.message}", lasting=status < 500 and status not in (408, 429)
            ) from None
        except openai.APIConnectionError as error:
            lasting = not isinstance(error, openai.APITimeoutError) or isinstance(
                error.__cause__, httpx2.ConnectTimeout
            )
            raise self._unavailable(f"cannot be reached: {error.__cause__ or error}", lasting=lasting) from None
        except httpx2.HTTPError as error:
            raise self._unavailable(f"broke off its reply: {error}") from None

    def _unavailable(self, what: str, *, lasting: bool = False) -> Unavailable:
        url = self.client.base_url.copy_with(userinfo=b"", query=None)
        return Unavailable(" ".join(self._without_key(f"the endpoint {url} {what}").split())[:500], lasting=lasting)


class Command:
    """The user's own program, so it runs as the user, outside the sandbox."""

    name = "command"

    def __init__(self, command: str) -> None:
        try:
            self.words = shlex.split(command)
        except ValueError as error:
            raise InputError(f"the agent command cannot be read: {error}") from error
        if not (self.words and shutil.which(self.words[0])):
            raise InputError(f"the agent command {command!r} names no program that can be run")
        self._running: set[subprocess.Popen[bytes]] = set()

    def close(self) -> None:
        for process in list(self._running):
            self._end(process)

    @staticmethod
    def _end(process: subprocess.Popen[bytes]) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)

    def write(self, prompt: Prompt) -> Reply:
        with tempfile.TemporaryFile() as given, tempfile.TemporaryFile() as reply, tempfile.TemporaryFile() as errors:
            given.write(str(prompt).encode())
            given.seek(0)
            with subprocess.Popen(
                self.words,
                stdin=given,
                stdout=reply,
                stderr=errors,
                start_new_session=True,
                preexec_fn=die_with_parent,
            ) as process:
                self._running.add(process)
                deadline = time.monotonic() + REPLY_SECONDS
                while process.poll() is None and time.monotonic() < deadline and reply.tell() <= REPLY_BYTES:
                    time.sleep(0.02)
                self._end(process)
                self._running.remove(process)
            if reply.tell() > REPLY_BYTES:
                raise Unavailable(f"the agent command printed more than the limit of {REPLY_BYTES >> 20} MiB")
            if process.returncode:
                errors.seek(max(0, errors.tell() - 300))
                said = " ".join(errors.read().decode(errors="replace").split())
                raise Unavailable(f"the agent command ended with status {process.returncode}: {said}")
            reply.seek(0)
            return Reply(reply.read().decode(errors="replace"))
