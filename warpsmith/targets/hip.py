"""AMD GPUs. Kernels are compiled for them and checked on the CPU; none is timed there."""

import struct

import msgpack

from warpsmith.targets.base import Target, Usage
from warpsmith.targets.elf import Section

ASSEMBLY = "amdgcn"
NOTABLE = r"\b(v_mfma|(?:global|buffer)_(?:load|store|atomic)\w*)"


def target(minor: int, name: str, device: str, processors: int, shared_kib: int, gib: int) -> Target:
    return Target(
        name=name,
        backend="hip",
        arch=name,
        capability=(9, minor),
        warp_size=64,
        device=device,
        processors=processors,
        shared_bytes=shared_kib << 10,
        registers=131072,
        cache_bytes=256 << 20,
        memory_bytes=gib << 30,
    )


TARGETS = [
    target(4, "gfx942", "AMD Instinct MI300X", 304, 64, 192),
    target(5, "gfx950", "AMD Instinct MI355X", 256, 160, 288),
]


def usage(sections: dict[str, Section]) -> Usage:
    owner, size = struct.unpack_from("<II", note := sections[".note"].data)
    kernel = msgpack.unpackb(note[12 + -(-owner // 4) * 4 :][:size])["amdhsa.kernels"][0]
    return Usage(registers=kernel[".vgpr_count"], spill_bytes=kernel[".private_segment_fixed_size"])
