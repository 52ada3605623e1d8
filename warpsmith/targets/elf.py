"""The sections of a GPU binary. A general ELF library takes longer for this than the GPU does to check a kernel."""

import hashlib
import struct
from typing import NamedTuple

ALLOCATED, NO_BITS = 0x2, 8


class Section(NamedTuple):
    data: memoryview
    loaded: bool  # onto the device


def sections(binary: bytes) -> dict[str, Section]:
    (table,), (stride, count, of_names) = (
        struct.unpack_from("<Q", binary, 0x28),
        struct.unpack_from("<3H", binary, 0x3A),
    )
    headers = [struct.unpack_from("<IIQQQQ", binary, table + n * stride) for n in range(count)]
    names, found = headers[of_names][4], {}
    for name, kind, flags, _, offset, size in headers:
        data = memoryview(binary)[offset : offset + (0 if kind == NO_BITS else size)]
        found[binary[names + name : binary.index(0, names + name)].decode()] = Section(data, bool(flags & ALLOCATED))
    return found


def code_bytes(found: dict[str, Section]) -> int:
    return sum(len(section.data) for name, section in found.items() if name.startswith(".text"))


def loaded_hash(found: dict[str, Section]) -> str:
    """Leaves out line numbers and paths."""
    return hashlib.sha256(b"".join(section.data for section in found.values() if section.loaded)).hexdigest()
