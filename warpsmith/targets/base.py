"""What Warpsmith must know of a device to compile for it, whether or not one is present."""

from warpsmith.records import Record


class Target(Record):
    name: str
    backend: str  # Triton's name, and that of the module here that reads its binaries
    arch: int | str
    capability: tuple[int, int]
    warp_size: int
    device: str  # the present GPU, or else the usual one of this architecture
    processors: int
    shared_bytes: int  # per program
    registers: int = 65536  # per processor
    threads: int = 2048  # per processor
    cache_bytes: int
    memory_bytes: int


class Usage(Record):
    registers: int
    spill_bytes: int
