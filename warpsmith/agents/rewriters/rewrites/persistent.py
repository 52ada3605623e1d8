"""Caps the grid at a few programs per SM, each of which strides over the original programs."""

from warpsmith.agents.rewriters.toolkit import programs, syntax
from warpsmith.agents.rewriters.toolkit.draft import Draft
from warpsmith.agents.rewriters.toolkit.kernel import Kernel, jit_functions

HYPOTHESIS = "a persistent grid starts fewer programs, and overlaps one tile's loads with the last one's work"
SM_COUNT = "torch.cuda.get_device_properties(torch.cuda.current_device()).multi_processor_count"


def rewrite(source: str) -> str | None:
    draft = Draft(source)
    for kernel in jit_functions(draft):
        shadowed = any("min" in {*draft.globals, *one.host.parameters, *one.host.bindings} for one in kernel.launches)
        if not shadowed and programs.can_loop(kernel) and all(programs.can_count(kernel, axis) for axis in range(3)):
            persist(kernel)
    return draft.result()


def persist(kernel: Kernel) -> None:
    draft = kernel.draft
    rank = max(len(launch.shape.elts) for launch in kernel.launches if launch.shape)
    suffixes = [f"_{letter}" for letter in programs.AXES[:rank]] if rank > 1 else [""]
    counted = [programs.count(kernel, axis, f"programs{suffix}") for axis, suffix in enumerate(suffixes)]
    sizes, program = [name for name, _ in counted], kernel.local("program")

    places, opening = {0: program}, []
    for axis in range(rank) if rank > 1 else []:  # x varies fastest, as it does in the hardware's order
        places[axis] = kernel.local(f"program{suffixes[axis]}")
        steps = [program, *(f"// {size}" for size in sizes[:axis]), *[f"% {sizes[axis]}"] * (axis < rank - 1)]
        opening.append(f"{places[axis]} = {' '.join(steps)}")
    edits = programs.redirect(kernel, "program_id", places)
    edits += programs.redirect(kernel, "num_programs", dict(enumerate(sizes)))
    options = programs.loop_options(kernel, "PERSISTENT", stages=2)
    header = f"for {program} in tl.range(tl.program_id(0), {' * '.join(sizes)}, tl.num_programs(0){options}):"
    programs.loop(kernel, [line for _, lines in counted for line in lines], header, opening, edits)

    # Tiles for the tensor cores fill an SM's shared memory; other kernels need many warps to hide latency.
    if kernel.uses(kernel.function, *syntax.DOTS):
        per_sm = draft.knob("DOT_PROGRAMS_PER_SM", 1, [1, 2, 3, 4], host=True)
    else:
        per_sm = draft.knob("PROGRAMS_PER_SM", 8, [1, 2, 4, 8, 16, 32], host=True)
    for launch in kernel.launches:
        assert launch.shape
        total = " * ".join(factor for size in launch.shape.elts for factor in syntax.factors(size))
        total = draft.quote(launch.size(0)) if len(launch.shape.elts) == 1 else total
        launch.regrid(draft, [f"min({total}, {per_sm} * {draft.helper('sm_count', SM_COUNT)}())"])
