"""NVIDIA GPUs."""

import struct

from warpsmith.targets import elf
from warpsmith.targets.base import Backend, Target, Usage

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


class Cuda(Backend):
    name, package = "cuda", "nvidia"
    assembly, timed = "ptx", True
    notable = r"\b(wgmma\.mma_async|tcgen05\.mma|mma\.sync|cp\.async(?:\.bulk)?|(?:ld|st|atom|red)\.global\S*)"
    largest_grid = (2**31 - 1, 65535, 65535)
    variables = (
        "CUDA_HOME", "CUDA_PATH", "CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER",
        "TRITON_PTXAS_PATH", "TRITON_LIBCUDA_PATH",
    )  # fmt: skip

    def features(self, target: Target) -> set[str]:
        arch = int(target.arch)
        since = {"tlx": 0, "ptx": 0, "fp8": 89, "tma": 90, "clusters": 90}
        only = {9: {"wgmma"}, 10: {"tcgen05"}, 11: {"tcgen05"}}
        return {name for name, first in since.items() if arch >= first} | only.get(arch // 10, set())

    def inspect(self, binary: bytes) -> tuple[str, Usage]:
        """Reads the attributes that ptxas leaves in a cubin. Spilled registers make up the stack frame."""
        sections = elf.sections(binary)
        info, at, found = sections[".nv.info"].data, 0, {REGISTER_COUNT: 0, STACK_SIZE: 0}
        while at < len(info):
            form, attribute, size = struct.unpack_from("<BBH", info, at)
            if attribute in found:
                found[attribute] = max(found[attribute], *struct.unpack_from("<I", info, at + 8))
            at += 4 + (size if form == SIZED else 0)
        usage = Usage(
            registers=found[REGISTER_COUNT], spill_bytes=found[STACK_SIZE], code_bytes=elf.code_bytes(sections)
        )
        return elf.loaded_hash(sections), usage


BACKEND = Cuda()
