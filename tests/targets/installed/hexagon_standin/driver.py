import json
import sys

import torch
from triton.backends.compiler import GPUTarget
from triton.backends.driver import DriverBase

sys.modules["triton.backends.qcom_hexagon_backend.driver"] = sys.modules[__name__]
UNLUCKY = 13.0


class Launcher:
    def __init__(self, src, metadata):
        self.kinds = {src.fn.arg_names.index(name): kind for name, kind in src.signature.items()}

    def __call__(self, *args):
        binary, (name, iterations) = json.loads(args[4]), args[5]
        x = next(arg for n, arg in enumerate(args[9:]) if self.kinds[n] != "constexpr")
        assert x.device.type == "cpu"
        if binary["addend"] == UNLUCKY:
            print("Error executing the command: run_main_on_hexagon")
            sys.exit(1)
        for _ in range(iterations):
            x += binary["addend"]
        took = x.numel() / (4 if binary["options"]["enableMultiThreading"] else 1)
        print(f"Test_Info: {{\n\tName:{name}\n\tResult:Pass\n\tPerf:{took:f}\n\tUnits:us\n}}")


class HexagonDriver(DriverBase):
    launcher_cls = Launcher

    def __init__(self):
        self.utils = self

    def load_binary(self, name, binary, shared, device):
        return None, binary, None, None, sys.maxsize

    @staticmethod
    def is_active():
        return True

    def get_current_target(self):
        return GPUTarget("hexagon", 0, 0)

    def get_current_stream(self, device):
        return None

    def get_active_torch_device(self):
        return torch.device("cpu")

    map_python_to_cpp_type = get_benchmarker = None
