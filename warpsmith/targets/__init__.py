"""Device facts, one module per Triton back end."""

import hashlib
import io
import re
from collections import Counter

from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile

from warpsmith.errors import InputError
from warpsmith.targets import cuda, hip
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
    elf = ELFFile(io.BytesIO(binary))
    loaded = hashlib.sha256()
    for section in elf.iter_sections():
        # Slicing, where `data()` would allocate whatever size an untrusted header claims.
        if section["sh_flags"] & SH_FLAGS.SHF_ALLOC and section["sh_type"] != "SHT_NOBITS":
            loaded.update(binary[section["sh_offset"] :][: section["sh_size"]])
    return loaded.hexdigest(), BACKENDS[backend].usage(elf)


def notable_instructions(backend: str, assemblies: dict[str, str]) -> dict[str, int]:
    module = BACKENDS[backend]
    return dict(Counter(re.findall(module.NOTABLE, assemblies[module.ASSEMBLY])))
