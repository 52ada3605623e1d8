"""Writes `seed.py`: the knobs, the fused kernel, the kernels that list a result's pattern, and `run`."""

import json
from collections.abc import Iterable
from dataclasses import replace
from itertools import chain

from warpsmith.problems.notation.formats import DENSE
from warpsmith.problems.notation.kernel import NestWriter
from warpsmith.problems.notation.native import write_sparse_entry
from warpsmith.problems.notation.plan import Nest, Plan
from warpsmith.problems.notation.signature import describe
from warpsmith.problems.notation.source import (
    Source,
    as_tuple,
    inverse,
    listed,
    module,
    permuted,
    times,
    unpacking,
    words,
)
from warpsmith.problems.notation.statement import Level
from warpsmith.problems.notation.traversal import Traversal, count_positions

type Knobs = dict[str, tuple[int | str, tuple[int | str, ...]]]

_SCHEDULES = """\
SCHEDULE shares out the work. A row is a segment of the last compressed level.
  "row"      A program takes ROWS whole rows, WIDTH non-zeros of each at a time. Suits even rows.
  "split"    The same, but a program takes CHUNK non-zeros. Only rows that it cuts need atomics.
  "nonzero"  A program takes CHUNK non-zeros, BLOCK at a time, and searches for the row of each."""
_FLAT = "A program takes CHUNK points of the outer loop, BLOCK at a time."
_VECTOR = (
    "A program covers VECTOR values of the dense inner index. Programs that cover the same values run "
    "together, so a narrower VECTOR keeps more of the gathered rows in the L2 cache. A thread takes "
    "its values from PARTS pieces of the vector: more pieces mean fewer threads for each non-zero, and so "
    "fewer repeated index loads and shuffles."
)
_EVICT = "EVICT is the cache policy for the non-zeros, which are read once."


def write_seed(plan: Plan) -> str:
    knobs = _knobs(plan)
    body, stored_if = _fused_body(plan)
    kernel, arguments = _define_kernel(plan, knobs, "kernel", body)

    launcher = Source(depth=1)
    listings = _assemble_pattern(launcher, plan, knobs) if plan.assembled else []
    _launch(launcher, plan, arguments, stored_if)
    functions = [*listings, kernel, _define_run(plan, launcher), *write_sparse_entry(plan)]

    used = words("\n".join(functions))
    constants = [
        f"{name} = {json.dumps(value)}  # tune: {listed(map(json.dumps, choices))}"
        for name, (value, choices) in knobs.items()
        if name in used
    ]
    notes = {"SCHEDULE": _SCHEDULES, "VECTOR": _VECTOR, "EVICT": _EVICT}
    docstring = [*describe(plan), *([] if "SCHEDULE" in used else [_FLAT])]
    docstring += [note for name, note in notes.items() if name in used]
    return module(docstring, "\n".join(constants), functions)


def _knobs(plan: Plan) -> Knobs:
    """Defaults are balanced schedules, which no structure slows down badly."""
    schedules, policies = ("row", "split", "nonzero"), ("", "evict_first")
    if any(nest.vector for nest in plan.nests):
        # Small programs: the reductions of a single warp need no shared memory and no barrier.
        return {
            "SCHEDULE": ("split", schedules),
            "CHUNK": (256, (64, 128, 256, 512, 1024, 2048)),
            "BLOCK": (16, (8, 16, 32, 64)),
            "ROWS": (1, (1, 2, 4)),
            "WIDTH": (16, (4, 8, 16, 32)),
            "VECTOR": (64, (16, 32, 64, 128)),
            "PARTS": (2, (1, 2, 4)),
            "EVICT": ("", policies),
            "NUM_WARPS": (1, (1, 2, 4)),
        }
    return {
        "SCHEDULE": ("nonzero", schedules),
        "CHUNK": (1024, (256, 512, 1024, 2048, 4096)),
        "BLOCK": (1024, (128, 256, 512, 1024, 2048)),
        "ROWS": (16, (1, 2, 4, 8, 16, 32, 64)),
        "WIDTH": (32, (4, 8, 16, 32, 64)),
        "EVICT": ("evict_first", policies),
        "NUM_WARPS": (4, (1, 2, 4, 8)),
    }


def _fused_body(plan: Plan) -> tuple[Source, list[str] | None]:
    """All nests in one kernel. Each takes a range of the programs, and adds its share to the result."""
    source, stored_if = Source(depth=1), None
    source.add("program = tl.program_id(0)")
    for number, nest in enumerate(plan.nests):
        with source.scope():
            program = f"(program - programs_{number - 1})" if number else "program"
            if len(plan.nests) > 1:
                below = f"program < programs_{number}"
                source.add(f"# {nest}")
                source.open(f"if (program >= programs_{number - 1}) & ({below}):" if number else f"if {below}:")
            if nest.vector or nest.spread:
                blocks = plan.numbered("blocks", number)
                source.add(f"block, slab = {program} % {blocks}, {program} // {blocks}")
            else:
                source.add(f"block = {program.strip('()')}")
            with source.scope('if SCHEDULE == "nonzero":' if nest.has_rows else None):
                stored_if = NestWriter(source, plan, nest, by_row=False).write()
            if nest.has_rows:
                with source.scope("else:"):
                    stored_if = NestWriter(source, plan, nest, by_row=True).write()
    return source, stored_if


def _counts(plan: Plan) -> dict[str, str]:
    """The variables that hold the number of positions in each sparse level, with their code."""
    statement = plan.statement
    return {
        f"{tensor.name}_count{depth}": f"{tensor.name}_crd{depth}.numel()"
        for tensor in (*statement.operands, statement.result.tensor)
        for depth, kind in enumerate(tensor.format.kinds)
        if kind != DENSE
    }


def _define_kernel(
    plan: Plan, knobs: Knobs, name: str, body: Source, leading: Iterable[str] = ()
) -> tuple[str, list[str]]:
    """A kernel that takes just what its body uses, and the arguments to pass after the `leading` ones."""
    statement, used = plan.statement, words(str(body))
    tensors = (*statement.operands, statement.result.tensor)
    arrays = [array for tensor in tensors for array in tensor.arrays if f"{array}_ptr" in used]
    ranges = sorted(word for word in used if word.partition("_")[0] in ("blocks", "programs"))
    # Compiling for the size of the vector index folds its mask and strides, a good part of the inner loop.
    widths = dict.fromkeys(statement.size[nest.vector] for nest in plan.nests if nest.vector)
    constants = [constant for constant in (*widths, *knobs) if constant in used]
    scalars = [*_counts(plan), *statement.size_variables, *ranges]
    scalars = [scalar for scalar in scalars if scalar in used and scalar not in widths]

    parameters = [*leading, *(f"{array}_ptr" for array in arrays), *scalars]
    parameters += [f"{constant}: tl.constexpr" for constant in constants]
    header = Source()
    header.add("@triton.jit", f"def {name}({listed(parameters)}):")
    return f"{header}\n{body}", [*arrays, *scalars, *constants]


def _assemble_pattern(launcher: Source, plan: Plan, knobs: Knobs) -> list[str]:
    """Lists the keys that each nest reaches, merges the lists and packs them. Returns the listing kernels."""
    statement, result = plan.statement, plan.statement.result
    kernels = []
    for number, nest in enumerate(plan.nests):
        if not nest.sparse:
            nest = replace(nest, levels=(Level(DENSE, result.keyed[0]),))
        order = tuple(level.variable for level in nest.levels)
        # Then each position of the driver gives one key, and they come sorted.
        in_order = len(nest.sparse) < 2 and order[: len(result.keyed)] == result.keyed
        name, keys = plan.numbered("keys_kernel", number), "part" if number else "keys"
        leading = ["keys_ptr"] if in_order else ["keys_ptr", "cursor_ptr", "FILL: tl.constexpr"]
        kernel, arguments = _define_kernel(plan, knobs, name, _list_keys(plan, nest, in_order), leading)
        kernels.append(kernel)

        count, first = count_positions(statement, nest), statement.operands[0].values
        launch = f"{name}[(triton.cdiv({count}, CHUNK),)]"
        if in_order:
            launcher.add(
                f"{keys} = {first}.new_empty({count}, dtype=torch.int64)",
                f"{launch}({listed([keys, *arguments])})",
            )
        else:
            launcher.add(f"{keys} = collect_keys({launch}, {first}.device, {listed(arguments)})")
        if number:
            launcher.add("keys = merge_keys(keys, part)")

    arrays, kinds = result.tensor.index_arrays(), result.tensor.format.kinds[: len(result.keyed)]
    launcher.add(f'{unpacking(arrays)} = build_levels("{kinds}", {as_tuple(statement.sizes(result.keyed))}, keys)')
    return kernels


def _list_keys(plan: Plan, nest: Nest, in_order: bool) -> Source:
    source, statement = Source(depth=1), plan.statement
    outer, *inner = keyed = statement.result.keyed
    walk = Traversal(source, statement, nest, ["BLOCK"], keyed)
    source.add("block = tl.program_id(0)")
    list(chain(walk.by_nonzero(), walk.joins()))
    for index in keyed:
        if index not in walk.bound:
            walk.loop(index)
    source.add(f"keys = tl.zeros((BLOCK,), tl.int64) + {outer}")
    source.add(*(f"keys = keys * {statement.size[index]} + {index}" for index in inner))
    if in_order:
        source.add(f"tl.store(keys_ptr + {walk.position(len(nest.levels) - 1)}, keys, mask={walk.mask})")
    else:
        source.add(f"append_keys(keys_ptr, cursor_ptr, keys, {walk.mask}, FILL)")
    return source


def _launch(source: Source, plan: Plan, arguments: list[str], stored_if: list[str] | None) -> None:
    statement, result = plan.statement, plan.statement.result
    out, first = result.tensor.values, statement.operands[0].values
    counts = _counts(plan)
    source.add(*(f"{n} = {counts[n]}" for n in arguments if n.startswith(f"{result.tensor.name}_count")))

    # Thousands of atomics into one float32 scalar would lose more digits than PyTorch's pairwise sum.
    wide = "float64" if not result.indices else "float32" if statement.half_precision else statement.dtype
    shape = as_tuple([plan.entries] * result.tensor.sparse + statement.sizes(result.trailing))
    source.add(f"{out} = {first}.new_{'zeros' if stored_if is None else 'empty'}({shape}, dtype=torch.{wide})")
    if stored_if:
        with source.scope(f"if not ({' and '.join(stored_if)}):"):
            source.add(f"{out}.zero_()")
    arrays = [array for tensor in statement.operands for array in tensor.arrays]
    source.add(f"require_int32_offsets({listed([*arrays, out])})")

    programs = ""
    for number, nest in enumerate(plan.nests):
        blocks, count = (
            plan.numbered("blocks", number),
            f"triton.cdiv({count_positions(statement, nest)}, CHUNK)",
        )
        if nest.has_rows:
            count = f'triton.cdiv({count_positions(statement, nest, -1)}, ROWS) if SCHEDULE == "row" else {count}'
        slabs = statement.sizes(nest.spread)
        slabs += [f"triton.cdiv({statement.size[nest.vector]}, VECTOR)"] if nest.vector else []
        earlier, programs = f"{programs} + " if programs else "", plan.numbered("programs", number)
        source.add(f"{blocks} = {count}", f"{programs} = {earlier}{times([blocks, *slabs])}")
    source.add(f"kernel[({programs},)]({listed(arguments)}, num_warps=NUM_WARPS)")

    if wide != statement.dtype:
        out += f".to({first}.dtype)"
    if not result.tensor.sparse:
        out = permuted(out, inverse(result.tensor.format.modes))
    source.add(f"return {listed([*plan.outputs[:-1], out])}")


def _define_run(plan: Plan, launcher: Source) -> str:
    statement, used = plan.statement, words(str(launcher))
    source = Source()
    source.open(f"def run({listed(statement.parameters)}):")
    source.add(*(f"{size} = {code}" for size, code in statement.implied_sizes.items() if size in used))
    for tensor in statement.operands:
        if tensor.sparse:
            source.add(f"{listed(tensor.arrays)} = {listed(f'{array}.contiguous()' for array in tensor.arrays)}")
        elif tensor.shape:
            source.add(f"{tensor.name} = {permuted(tensor.name, plan.layout(tensor))}.contiguous()")
    for name, code in _counts(plan).items():
        if name in used and not name.startswith(f"{statement.result.tensor.name}_"):
            source.add(f"{name} = {code}")
    return f"{source}\n{launcher}"
