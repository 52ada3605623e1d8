"""AMD GPUs. Kernels are compiled for them and checked on the CPU; none is timed there."""

import struct

import msgpack

from warpsmith.targets import elf
from warpsmith.targets.base import Backend, Target, Usage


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


class Hip(Backend):
    name, package = "hip", "amd"
    assembly, notable = "amdgcn", r"\b(v_mfma|(?:global|buffer)_(?:load|store|atomic)\w*)"
    variables = ("ROCM_PATH",)

    def features(self, target: Target) -> set[str]:
        """Before gfx950 the matrix cores take another fp8 than PyTorch's e4m3fn."""
        return {"tlx", "mfma"} | ({"fp8"} if target.capability >= (9, 5) else set())

    def prepare(self, target: Target) -> None:
        """This is how kernel files tell that they are on an AMD GPU."""
        import torch

        torch.version.hip = torch.version.hip or "7.0.0"

    def inspect(self, binary: bytes) -> tuple[str, Usage]:
        sections = elf.sections(binary)
        owner, size = struct.unpack_from("<II", note := sections[".note"].data)
        kernel = msgpack.unpackb(note[12 + -(-owner // 4) * 4 :][:size])["amdhsa.kernels"][0]
        usage = Usage(
            registers=kernel[".vgpr_count"],
            spill_bytes=kernel[".private_segment_fixed_size"],
            code_bytes=elf.code_bytes(sections),
        )
        return elf.loaded_hash(sections), usage


BACKEND = Hip()
