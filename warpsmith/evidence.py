"""Reduces a result to the reason why the kernel is not faster."""

import math
from typing import Literal

from warpsmith.records import Measurement, Record, Resources, Result
from warpsmith.targets import Target

Bottleneck = Literal[
    "register spills", "launch overhead", "too few programs", "extra passes", "tensor cores unused",
    "wave quantization", "tensor cores starved", "narrow accesses", "memory latency", "instruction count",
    "memory bandwidth", "tensor core rate", "library calls", "unknown",
]  # fmt: skip
NEAR_ROOFLINE = 0.9
SHORT_US = 8.0
WAITING_FOR_MEMORY = {"long_scoreboard", "lg_throttle", "drain"}


class Diagnosis(Record):
    bottleneck: Bottleneck
    because: str


def roofline_share(case: Measurement) -> float:
    return max(case.memory_us, case.compute_us) / case.time_us


def resident(kernel: Resources, target: Target) -> int:
    """The programs that fit on one processor at once."""
    threads = kernel.warps * target.warp_size
    by_registers = target.registers // max(1, threads * -(-kernel.registers // 8) * 8)
    by_memory = (target.shared_bytes + 1024) // (kernel.shared_bytes + 1024)
    return max(1, min(32, target.threads // threads, by_registers, by_memory))


def occupancy(kernel: Resources, target: Target) -> float:
    return resident(kernel, target) * kernel.warps * target.warp_size / target.threads


def waves(kernel: Resources, target: Target) -> float:
    return kernel.programs / (resident(kernel, target) * target.processors)


def describe_needs(kernel: Resources) -> str:
    return f"{kernel.registers} registers, {kernel.spill_bytes} B spilled, {kernel.shared_bytes} B shared"


def describe_kernel(kernel: Resources, target: Target) -> str:
    emitted = ", ".join(f"{count} {name}" for name, count in sorted(kernel.instructions.items()))
    code = f"{kernel.code_bytes / 1024:.1f} KiB of code, " if kernel.code_bytes else ""
    return (
        f"{kernel.kernel}: {kernel.programs} programs of {kernel.warps} warps, {describe_needs(kernel)}, "
        f"{code}occupancy {occupancy(kernel, target):.0%}, "
        f"{waves(kernel, target):.3g} waves; emits {emitted or 'no global access'}"
    )


def describe_case(case: Measurement) -> str:
    bound = "compute" if case.compute_us > case.memory_us else "memory"
    baselines = ", ".join(f"{name} {time_us:.1f} us" for name, time_us in case.baselines_us.items())
    wall = f"; wall {case.wall_us:.1f} us a call, baseline {case.baseline_wall_us:.1f}" if case.wall_us else ""
    return (
        f"{case.time_us:.1f} us, {case.speedup.value:.3f}x [{case.speedup.low:.3f}, {case.speedup.high:.3f}] "
        f"({baselines}), {roofline_share(case):.0%} of the {bound} roofline{wall}"
    )


def describe(result: Result, target: Target) -> list[str]:
    """All the evidence, case by case, as indented lines."""
    measured = {case.case: case for case in result.measurements}
    lines = []
    for label in dict.fromkeys([*measured, *(kernel.case for kernel in result.resources)]):
        lines.append(f"{label}: {describe_case(measured[label]) if label in measured else 'not timed'}")
        lines += [f"  {describe_kernel(kernel, target)}" for kernel in result.resources if kernel.case == label]
    if result.own_share is not None:
        lines.append(f"Its own kernels take {result.own_share:.0%} of its time, and library calls the rest")
    if result.stalls:
        lines.append("Warp stalls: " + ", ".join(f"{name} {share:.0%}" for name, share in result.stalls.items()))
    diagnosis = diagnose(result, target)
    return [*lines, f"Bottleneck: {diagnosis.bottleneck} ({diagnosis.because})"]


def diagnose(result: Result, target: Target) -> Diagnosis:
    """For the case that lies furthest from its roofline. The first finding that applies is the answer."""
    case = min(result.measurements, key=roofline_share, default=None)
    kernels = [kernel for kernel in result.resources if not case or kernel.case == case.case]
    if not kernels:
        return Diagnosis(bottleneck="unknown", because="no launch of it is recorded")
    main = max(kernels, key=lambda kernel: kernel.programs * kernel.warps)
    spilling = max(kernels, key=lambda kernel: kernel.spill_bytes)
    emitted = [name for kernel in kernels for name in kernel.instructions]
    share = roofline_share(case) if case else 0.0
    compute = bool(case and case.compute_us > case.memory_us)
    rounds = waves(main, target)
    loads = [name for name in main.instructions if name.startswith(("ld.global", "cp.async"))]
    wide = any(kind in name for name in loads for kind in (".v4", ".v2.b64", "cp.async"))
    top_stall = next((name for name in result.stalls if name != "selected"), None)
    findings: list[tuple[object, Bottleneck, str]] = [
        (share >= NEAR_ROOFLINE, "tensor core rate" if compute else "memory bandwidth", "it is near the roofline"),
        (result.own_share is not None and result.own_share < 0.5, "library calls", "they take most of its time"),
        (spilling.spill_bytes > 64, "register spills", f"{spilling.kernel} spills {spilling.spill_bytes} B a thread"),
        (case and case.time_us < SHORT_US, "launch overhead", "a launch alone takes a few microseconds"),
        (
            main.programs < 0.7 * target.processors,
            "too few programs",
            f"{main.programs} for {target.processors} processors",
        ),
        (not case, "unknown", "it has not been timed"),
        (
            compute and not any("mma" in n or "mfma" in n for n in emitted),
            "tensor cores unused",
            "no matrix instruction",
        ),
        (rounds > 1 and rounds / math.ceil(rounds) < 0.8, "wave quantization", f"its grid takes {rounds:.3g} waves"),
        (compute, "tensor cores starved", "loads, barriers or other arithmetic keep them waiting"),
        (len(kernels) > 1, "extra passes", f"{len(kernels)} kernels hand data over through memory"),
        (loads and not wide, "narrow accesses", "no load is 16 bytes wide"),
        (top_stall and top_stall not in WAITING_FOR_MEMORY, "instruction count", f"warps mostly stall on {top_stall}"),
        (True, "memory latency", "data is read more than once, or too few loads are in flight"),
    ]
    bottleneck, because = next((name, why) for applies, name, why in findings if applies)
    return Diagnosis(bottleneck=bottleneck, because=because + (f", on {case.case}" if case else ""))
