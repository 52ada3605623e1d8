"""NVIDIA GPUs."""

import struct

from warpsmith.targets.base import Target, Usage
from warpsmith.targets.elf import Section

ASSEMBLY = "ptx"
NOTABLE = r"\b(wgmma\.mma_async|tcgen05\.mma|mma\.sync|cp\.async(?:\.bulk)?|(?:ld|st|atom|red)\.global\S*)"
REGISTER_COUNT, STACK_SIZE, SIZED = 0x2F, 0x12, 4


def target(capability: int, device: str, processors: int, shared_kib: int, cache_mib: int, gib: int) -> Target:
    return Target(
        name=f"sm_{capability}",
        backend="cuda",
        arch=capability,
        capability=divmod(capability, 10),
        warp_size=32,
        device=device,
        processors=processors,
        shared_bytes=shared_kib << 10,
        cache_bytes=cache_mib << 20,
        memory_bytes=gib << 30,
    )


TARGETS = [
    target(80, "NVIDIA A100", 108, 163, 40, 80),
    target(90, "NVIDIA H100", 132, 227, 50, 80),
    target(100, "NVIDIA B200", 148, 227, 126, 180),
]


def usage(sections: dict[str, Section]) -> Usage:
    """Reads the attributes that ptxas leaves in a cubin. Spilled registers make up the stack frame."""
    info, at, found = sections[".nv.info"].data, 0, {REGISTER_COUNT: 0, STACK_SIZE: 0}
    while at < len(info):
        form, attribute, size = struct.unpack_from("<BBH", info, at)
        if attribute in found:
            found[attribute] = max(found[attribute], *struct.unpack_from("<I", info, at + 8))
        at += 4 + (size if form == SIZED else 0)
    return Usage(registers=found[REGISTER_COUNT], spill_bytes=found[STACK_SIZE])
