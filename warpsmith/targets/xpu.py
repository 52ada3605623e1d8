"""Intel GPUs. Kernels are compiled to SPIR-V for them; none has run on one."""

import sys
from types import SimpleNamespace
from typing import Any

from warpsmith.targets.base import Backend, Target

TARGETS = [
    Target(
        name="pvc",
        backend="xpu",
        arch="pvc",
        capability=(12, 60),
        warp_size=32,
        device="Intel Data Center GPU Max 1100",
        processors=56,
        shared_bytes=128 << 10,
        registers=131072,
        cache_bytes=108 << 20,
        memory_bytes=48 << 30,
    )
]


class Xpu(Backend):
    name, package, source = "xpu", "intel", "triton-xpu"
    assembly, notable = "llir", r"\bcall .*?@\w*?(matrix_mad|MatrixMultiplyAccumulate|2d_block_(?:read|write))"

    def triton_target(self, target: Target) -> tuple[str, Any, int]:
        """Its driver describes a device by what `torch.xpu` says of it."""
        properties = {
            "name": target.device,
            "gpu_subslice_count": target.processors,
            "max_work_group_size": 1024,
            "max_num_sub_groups": 64,
            "sub_group_sizes": [16, 32],
            "has_fp64": True,
            "has_subgroup_matrix_multiply_accumulate": True,
            "has_subgroup_2d_block_io": True,
        }
        return self.name, properties, target.warp_size

    def prepare(self, target: Target) -> None:
        """The compiler builds a module with the SYCL headers, only to turn a device's number into its name."""
        namespace = sys.modules["triton.backends"].backends[self.package].compiler.__init__.__globals__
        namespace["compile_module_from_src"] = lambda *_, **__: SimpleNamespace(parse_device_arch=lambda _: target.arch)


BACKEND = Xpu()
