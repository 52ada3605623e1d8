"""AMD GPUs. Kernels are compiled for them and checked on the CPU; none is timed there."""

import msgpack
from elftools.elf.elffile import ELFFile

from warpsmith.targets.base import Target, Usage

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


def usage(binary: ELFFile) -> Usage:
    note = next(binary.get_section_by_name(".note").iter_notes())
    kernel = msgpack.unpackb(note["n_descdata"])["amdhsa.kernels"][0]
    return Usage(registers=kernel[".vgpr_count"], spill_bytes=kernel[".private_segment_fixed_size"])
