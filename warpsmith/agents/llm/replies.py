"""Turns a reply into a kernel: all of its edits apply, or none does."""

import re
import textwrap
from typing import NamedTuple

from warpsmith.agents import knobs
from warpsmith.display import clip
from warpsmith.errors import InputError
from warpsmith.limits import REPLY_BYTES
from warpsmith.problems.files import parse, spaced, vet_kernel

SEARCH, DIVIDER, REPLACE = (re.compile(rf"\s*{mark}\s*") for mark in ("<{5,} *SEARCH", "={7}", ">{5,} *REPLACE"))
FENCE = re.compile(r"( *)(`{3,}|~{3,})[\w+ -]*")
HYPOTHESIS = re.compile(r"^[^\w\n]*(?:\d+\W{1,4})?Hypothesis[^:\n]{0,8}:[* ]*(.+)", re.MULTILINE | re.IGNORECASE)
THOUGHTS = ("think", "thinking", "reasoning")
RUN = re.compile(r"^(def run\b|run\s*=)", re.MULTILINE)
HYPOTHESIS_CHARACTERS = 800


class Unusable(Exception):
    """The message is worded for the reply's author. `source` is the faulty kernel, if there is one."""

    def __init__(self, message: str, source: str | None = None) -> None:
        super().__init__(message)
        self.source = source


class Edit(NamedTuple):
    old: list[str]
    new: list[str]


def answer(reply: str) -> str:
    """What follows the reasoning. Some servers leave out its opening tag."""
    if len(reply.encode(errors="replace")) > REPLY_BYTES:
        raise Unusable(f"the reply is larger than the limit of {REPLY_BYTES >> 20} MiB")
    reply = re.sub("\r\n?", "\n", reply.removeprefix("\ufeff")).encode(errors="replace").decode()
    for tag in THOUGHTS:
        reply = reply.rpartition(f"</{tag}>")[2]
        if reply.lstrip().startswith(f"<{tag}>"):
            raise Unusable("the reply ends inside its reasoning; think less, and leave room for the answer")
    return reply


def hypotheses(reply: str) -> list[str]:
    return [clip(line.strip("* "), HYPOTHESIS_CHARACTERS) for line in HYPOTHESIS.findall(answer(reply))]


def _changes(text: str) -> list[Edit | str]:
    """The edits and the whole files, in order."""
    found: list[Edit | str] = []
    lines = iter(text.split("\n"))
    fence, block = None, list[str]()
    for line in lines:
        if SEARCH.fullmatch(line):
            parts: list[list[str]] = [[], []]
            for part, end in zip(parts, (DIVIDER, REPLACE), strict=True):
                for inner in lines:
                    if end.fullmatch(inner):
                        break
                    part.append(inner)
                else:
                    raise Unusable("a SEARCH block is not closed; the reply may have been cut off")
            found.append(Edit(*parts))
        elif not fence:
            fence, block = FENCE.fullmatch(line.rstrip()), []
        elif line.strip().startswith(fence[2]) and not line.strip().strip(fence[2][0]):
            fence, code = None, textwrap.dedent("\n".join(block))
            found += [code] if RUN.search(code) and "import " in code else []
        else:
            block.append(line)
    if fence and any(map(str.strip, block)):
        raise Unusable("a code block is not closed; the reply may have been cut off")
    return found


def _changes_or_file(text: str) -> list[Edit | str]:
    """Where it is Python as it stands, any fences are within its strings."""
    if not RUN.search(text):
        return _changes(text)
    try:
        parse(text, "the reply")
    except InputError:
        return _changes(text) or ([] if "```" in text else [text])
    return [text]


def _apply(source: str, number: int, edit: Edit) -> str:
    lines, old = source.split("\n"), [line.rstrip() for line in edit.old]
    stripped = [line.rstrip() for line in lines]
    places = [at for at in range(len(lines)) if stripped[at : at + len(old)] == old]
    if any(old) and len(places) == 1:
        return "\n".join([*lines[: places[0]], *edit.new, *lines[places[0] + len(old) :]])
    if any(old) and not places and source.count(part := "\n".join(edit.old)) == 1:  # it starts or ends within a line
        return source.replace(part, "\n".join(edit.new))
    trouble = f"occurs {len(places)} times in" if len(places) > 1 and any(old) else "does not match"
    quoted = "\n".join(edit.old[:12])
    raise Unusable(f"no edit was applied, because SEARCH block {number} {trouble} the current kernel:\n{quoted}")


def kernel(reply: str, current: str) -> str:
    """Of several whole files the last counts, since the earlier ones are drafts. Edits after it apply to it."""
    text, current = spaced(answer(reply)), spaced(current)
    if not (changes := _changes_or_file(text)):
        raise Unusable("the reply has neither SEARCH/REPLACE blocks nor a whole file with imports and `run`")
    last_file = max((at for at, change in enumerate(changes) if isinstance(change, str)), default=0)
    source = current
    for number, change in enumerate(changes[last_file:], 1):
        source = change if isinstance(change, str) else _apply(source, number, change)
    try:
        source = vet_kernel(source, "the kernel")
        knobs.find(source)
    except InputError as error:
        raise Unusable(str(error), source) from error
    if source == current:
        raise Unusable("the reply leaves the kernel as it is")
    return source
