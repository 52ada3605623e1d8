"""Has Inductor, PyTorch's compiler, write GPU code for a trace. It needs no GPU, and runs none of that code.

Inductor is patched for good, so this belongs in a process that does nothing else with it.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn

import torch
import torch.utils._triton
from torch import Tensor
from torch._dynamo.device_interface import CudaInterface
from torch._inductor import compile_fx, config, ir, scheduler
from torch._inductor.choices import InductorChoices
from torch._inductor.graph import GraphLowering
from torch._inductor.runtime.hints import ReductionHint
from torch._inductor.virtualized import V
from torch.fx.experimental.sym_node import SymNode

from warpsmith.problems.pytorch.tracing import Trace

GPU = torch.device("cuda", 0)
LONGEST_ROW, LONGEST_COLUMN = 16384, 128  # reductions up to these are held in registers, and read memory once
SETTINGS = {
    "force_disable_caches": True,
    "compile_threads": 1,
    "use_joint_graph_passes": False,  # they fold constants and time paddings on the device
    "layout_optimization": False,
    "comprehensive_padding": False,
    "graph_partition": False,
    "size_asserts": False,
    "alignment_asserts": False,
    "scalar_asserts": False,
    "assert_indirect_indexing": False,
    "triton.mix_order_reduction": False,
}


@dataclass
class Output(BaseException):
    """Raised, so that Inductor stops short of loading its code."""

    code: str
    constants: list[Tensor]  # further arguments, after the model's


def fits_registers(length: Any, hint: ReductionHint) -> bool:
    longest = LONGEST_ROW if hint == ReductionHint.INNER else LONGEST_COLUMN
    return bool(V.graph.sizevars.statically_known_leq(length, longest))


class Choices(InductorChoices):
    @staticmethod
    def should_use_persistent_reduction(features: Any, cooperative_reduction: bool) -> bool:
        return fits_registers(features.reduction_numel, features.get_reduction_hint())


def _hand_over(graph: GraphLowering) -> NoReturn:
    raise Output(graph.codegen()[0].value, [])


def _larger(one: SymNode, other: SymNode, plain: Callable[..., SymNode] = SymNode.sym_max) -> SymNode:
    """Strides come as max(1, extent). Left so, they would hide from Inductor that a tensor is contiguous."""
    shapes = one.shape_env or other.shape_env
    for large, small in ((one, other), (other, one)):
        if shapes and shapes.bound_sympy(large.expr - small.expr).lower >= 0:
            return large
    return plain(one, other)


def install(properties: Callable[..., Any]) -> None:
    """`properties` stands in for `torch.cuda.get_device_properties`."""
    patches: list[tuple[Any, str, Any]] = [
        (torch.cuda, "is_available", lambda: False),  # or a fake tensor would start the real device
        (CudaInterface, "get_device_properties", staticmethod(properties)),
        (CudaInterface.Worker, "get_device_properties", staticmethod(properties)),
        (CudaInterface.Worker, "current_device", staticmethod(lambda: 0)),
        (CudaInterface, "is_bf16_supported", staticmethod(lambda *_, **__: True)),
        (SymNode, "sym_max", _larger),
        (scheduler, "has_triton", lambda: True),
        (torch.utils._triton, "triton_hash_with_backend", lambda: ""),
        (GraphLowering, "compile_to_module", _hand_over),
        # A split scan spins on other programs' flags, which is no good start for editing.
        (ir.Scan, "num_splits", staticmethod(lambda *_, **__: (ReductionHint.DEFAULT, 1))),
    ]
    for owner, name, value in patches:
        setattr(owner, name, value)


def _move_to_gpu(module: torch.fx.GraphModule) -> list[Tensor]:
    """Gives the tensors that the graph held as constants. They have become its last arguments."""
    graph, constants = module.graph, list[Tensor]()
    body = next(node for node in graph.nodes if node.op != "placeholder")
    for node in list(graph.nodes):
        if "device" in node.kwargs:
            node.update_kwarg("device", GPU)
        if node.op == "get_attr":
            value = getattr(module, node.target)
            with graph.inserting_before(body):
                if value.numel() == 1:
                    where = {"dtype": value.dtype, "device": GPU}
                    new = graph.call_function(torch.ops.aten.full.default, (list(value.shape), value.item()), where)
                else:
                    constants.append(value)
                    new = graph.placeholder(f"constant_{len(constants)}")
            node.replace_all_uses_with(new)
        if node.target is torch.ops.aten.lift_fresh_copy.default:
            node.target = torch.ops.aten.clone.default
    graph.eliminate_dead_code()
    module._buffers.clear()  # or they would be passed as arguments too
    for node in [node for node in graph.nodes if node.op == "placeholder"]:
        next(other for other in graph.nodes if other.op != "placeholder").prepend(node)
    module.recompile()
    return constants


def generate(trace: Trace) -> Output:
    constants = _move_to_gpu(trace.graph)
    with trace.mode:
        inputs = [torch.empty(like.shape, dtype=like.dtype, device=GPU) for like in [*trace.inputs, *constants]]
    context = torch._guards.tracing(torch._guards.TracingContext(trace.mode))
    try:
        with torch.no_grad(), context, config.patch(SETTINGS), V.set_choices_handler(Choices()):
            compile_fx.compile_fx(trace.graph, inputs)
    except Output as output:
        return Output(output.code, constants)
    raise ValueError("it computes nothing")
