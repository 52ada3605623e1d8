"""What is asked of whoever answers a prompt."""

from typing import NamedTuple, Protocol

from warpsmith.agents.llm.meter import Usage
from warpsmith.prompts import Prompt

REPLY_SECONDS = 900.0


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
