import json
import os
import re
from dataclasses import dataclass, fields
from pathlib import Path

from triton.backends.compiler import BaseBackend


@dataclass(frozen=True)
class Options:
    num_warps: int = 1
    num_stages: int = 1
    num_ctas: int = 1
    shared: bool = False
    debug: bool = False
    sanitize_overflow: bool = False
    instrumentation_mode: str = ""
    iterations: int = 10
    enableMultiThreading: bool = False
    enableThreadedDispatch: bool = False
    enableVTCMTiling: bool = True
    enableConvertToHexagonmem: bool = True
    enableHexagonmemCopyToDMA: bool = False
    enableDoubleBuffering: bool = False
    enableHexKL: bool = False

    def hash(self):
        return repr(self)


class HexagonBackend(BaseBackend):
    binary_ext = "o"

    @staticmethod
    def supports_target(target):
        return target.backend == "hexagon"

    def hash(self):
        return str(self.target)

    def parse_options(self, given):
        return Options(**{field.name: given[field.name] for field in fields(Options) if field.name in given})

    def add_stages(self, stages, options, language):
        def assemble(module, metadata):
            Path(os.environ["TRITON_SHARED_OPT_PATH"]).read_bytes()  # the sandbox must leave its tools in reach
            metadata["name"] = re.search(r"tt\.func public @(\w+)", str(module))[1]
            addend = float(re.search(r"constant (?:dense<)?([\d.]+e\+\d+)", str(module))[1])
            return json.dumps({"addend": addend, "options": vars(options)}).encode()

        stages.update(ttir=lambda module, _: module, o=assemble)

    def load_dialects(self, context):
        pass

    def get_codegen_implementation(self, options):
        return {}

    def get_module_map(self):
        return {}

    def pack_metadata(self, metadata):
        return metadata.name, metadata.iterations
