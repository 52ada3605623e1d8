"""What Warpsmith must know of a device and its Triton back end to compile for it, whether or not one is present."""

import hashlib
import re
from collections import Counter
from pathlib import Path
from typing import Any

from pydantic import Field, NonNegativeInt, PositiveInt

from warpsmith.records import Record


class Target(Record):
    name: str
    backend: str  # the name of a `Backend`
    arch: int | str
    capability: tuple[int, int]
    warp_size: PositiveInt
    device: str  # the present GPU, or else the usual one of this architecture
    processors: PositiveInt
    shared_bytes: NonNegativeInt  # per program
    registers: PositiveInt = 65536  # per processor
    threads: PositiveInt = 2048  # per processor
    cache_bytes: NonNegativeInt
    memory_bytes: NonNegativeInt
    python: Path | None = Field(default=None, exclude=True)  # of its tool chain; no archive is to name a program
    extensions: tuple[str, ...] = ("tlx",)  # the features that the tool chain in use adds to Triton


class Usage(Record):
    registers: int
    spill_bytes: int
    code_bytes: int = 0  # if known


class Backend:
    """One back end of Triton. The parent imports it too, so only the methods for workers may import Triton."""

    name: str  # as in Triton's `GPUTarget`
    package: str  # its key in `triton.backends.backends`
    source = "triton"  # the distribution that brings it
    assembly, notable = "", ""  # a stage of compiling, and a pattern for the instructions to count in it
    timed = False  # whether Warpsmith can time kernels on its devices
    largest_grid: tuple[int, ...] = ()  # by axis
    variables: tuple[str, ...] = ()  # of the environment, which its tool chain reads
    launch_options: dict[str, list[object]] = {}  # that become knobs, each with its default first

    def features(self, target: Target) -> set[str]:
        """Those that the device has under the most able tool chain."""
        return set()

    def missing(self) -> list[str]:
        """What compiling needs of this host beside Triton, and does not find."""
        return []

    def folders(self) -> list[Path]:
        """What the sandbox must let the compiler read beside Python's own folders."""
        return []

    def inspect(self, binary: bytes) -> tuple[str, Usage]:
        """A hash of what the device loads, at best without line numbers and paths, and the binary's needs."""
        return hashlib.sha256(binary).hexdigest(), Usage(registers=0, spill_bytes=0)

    def notable_instructions(self, assemblies: dict[str, str]) -> dict[str, int]:
        return dict(Counter(re.findall(self.notable, assemblies[self.assembly]))) if self.assembly else {}

    def triton_target(self, target: Target) -> tuple[str, Any, int]:
        """The fields of Triton's `GPUTarget`."""
        return self.name, target.arch, target.warp_size

    def prepare(self, target: Target) -> None:
        """For workers: whatever else it takes to compile without the device."""


class ReportingBackend(Backend):
    """One whose device PyTorch cannot reach. Its driver takes CPU tensors, and prints how long a launch took."""

    timed = True

    def unreachable(self) -> list[str]:
        """What running a kernel needs of this host, and does not find."""
        raise NotImplementedError

    def driver(self) -> Any:
        """For workers: Triton's driver of the device."""
        raise NotImplementedError

    def reported_us(self, printed: str) -> float:
        raise NotImplementedError

    def run_once(self) -> dict[str, Any]:
        """The metadata that keeps the driver from repeating a launch, as it does to time it."""
        raise NotImplementedError
