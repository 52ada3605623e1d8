"""Qualcomm's Hexagon NPUs, through Hexagon-MLIR. This follows the source of its driver, and has never run with it."""

import os
import re
import shutil
from pathlib import Path
from typing import Any

from warpsmith.errors import HostError
from warpsmith.targets.base import ReportingBackend, Target

FOLDERS = ("HEXAGON_MLIR_ROOT", "HEXAGON_SDK_ROOT", "HEXAGON_TOOLS", "HEXKL_ROOT", "TRITON_SHARED_OPT_PATH")
DEVICE = ("ANDROID_HOST", "ANDROID_SERIAL")
REPORT = re.compile(r"Test_Info: \{\s*Name:.*\s*Result:\s*Pass\s*Perf:\s*([\d.]+)\s*Units:\s*us\s")

# The threads and the memory for a program are the driver's figures. It gives none for the cache or the RAM.
TARGETS = [
    Target(
        name="hexagon",
        backend="hexagon",
        arch=0,
        capability=(0, 0),
        warp_size=1,
        device="Qualcomm Hexagon",
        processors=4,
        shared_bytes=1 << 20,
        cache_bytes=0,
        memory_bytes=0,
    )
]


class Hexagon(ReportingBackend):
    name, package, source = "hexagon", "qcom_hexagon_backend", "Hexagon-MLIR"
    variables = (*FOLDERS, *DEVICE, "HEXAGON_ARCH_VERSION", "HEXAGON_RUNTIME_LIBS_DIR")
    launch_options = {
        "enableMultiThreading": [False, True],
        "enableThreadedDispatch": [False, True],
        "enableVTCMTiling": [True, False],
        "enableConvertToHexagonmem": [True, False],
        "enableHexagonmemCopyToDMA": [False, True],
        "enableDoubleBuffering": [False, True],
        "enableHexKL": [False, True],
    }

    def folders(self) -> list[Path]:
        return [Path(os.environ[name]).absolute() for name in FOLDERS if os.environ.get(name)]

    def missing(self) -> list[str]:
        absent = [f"a path in ${name}" for name in FOLDERS if not (os.getenv(name) and Path(os.environ[name]).exists())]
        return absent + ([] if os.getenv("HEXAGON_ARCH_VERSION") else ["$HEXAGON_ARCH_VERSION"])

    def unreachable(self) -> list[str]:
        unset = [f"${name}" for name in DEVICE if name not in os.environ]
        return unset + ([] if shutil.which("adb") else ["adb on PATH"])

    def triton_target(self, target: Target) -> tuple[str, Any, int]:
        return self.name, 0, 0

    def driver(self) -> Any:
        from triton.backends.qcom_hexagon_backend.driver import HexagonDriver

        return HexagonDriver()

    def reported_us(self, printed: str) -> float:
        if not (found := REPORT.search(printed)):
            raise HostError(f"the device has given no report of a pass: {printed[-300:]}")
        return max(float(found[1]), 1.0)  # it counts whole microseconds

    def run_once(self) -> dict[str, Any]:
        return {"iterations": 1}


BACKEND = Hexagon()
