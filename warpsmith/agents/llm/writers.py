"""What is asked of whoever answers a prompt."""

import os
from typing import NamedTuple, Protocol

from warpsmith.agents.llm.meter import Usage
from warpsmith.prompts import Prompt

REPLY_SECONDS = 900.0


def api_key() -> str:
    return os.environ.get("OPENAI_API_KEY", "").strip()


def without_key(text: str) -> str:
    key = api_key()
    return text.replace(key, "[key]") if len(key) >= 8 else text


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
