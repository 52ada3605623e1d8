"""Device facts, one module per Triton back end."""

import hashlib
import re
from collections import Counter

from warpsmith.errors import InputError
from warpsmith.targets import cuda, elf, hip
from warpsmith.targets.base import Target, Usage

__all__ = ["DEFAULT", "TARGETS", "Target", "find", "inspect", "notable_instructions"]

BACKENDS = {"cuda": cuda, "hip": hip}
TARGETS: dict[str, Target] = {target.name: target for module in BACKENDS.values() for target in module.TARGETS}
DEFAULT = "sm_90"


def find(name: str) -> Target:
    if name not in TARGETS:
        raise InputError(f"unknown target {name!r}; the known ones are {', '.join(TARGETS)}")
    return TARGETS[name]


def inspect(backend: str, binary: bytes) -> tuple[str, Usage]:
    """A hash of what the device loads, which leaves out line numbers and paths, and the binary's needs."""
    sections, loaded = elf.sections(binary), hashlib.sha256()
    for section in sections.values():
        loaded.update(section.data if section.loaded else b"")
    return loaded.hexdigest(), BACKENDS[backend].usage(sections)


def notable_instructions(backend: str, assemblies: dict[str, str]) -> dict[str, int]:
    module = BACKENDS[backend]
    return dict(Counter(re.findall(module.NOTABLE, assemblies[module.ASSEMBLY])))
