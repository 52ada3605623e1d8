"""A rewrite declines what it cannot show to be safe, and writes what an engineer would."""

import textwrap

import pytest

from warpsmith import seeds
from warpsmith.agents.rewriters.rewrites import REWRITES

COPY = "at = tl.program_id(0) * B + tl.arange(0, B)\ntl.store(y + at, tl.load(x + at, at < n), at < n)"
LAUNCH = "kernel[(triton.cdiv(n, 64),)](x, y, n, B=64)"
ROW = "at = tl.program_id(0) * n + tl.arange(0, B)\nv = tl.load(x + at)\n"
REGRIDDING = ("persistent", "coarsening", "reversed_order")


def kernel(body=COPY, launch=LAUNCH, helper=""):
    body, launch = textwrap.indent(body, "    "), textwrap.indent(launch, "    ")
    return (
        f"import triton\nimport triton.language as tl\n{helper}\n\n"
        f"@triton.jit\ndef kernel(x, y, n, B: tl.constexpr):\n{body}\n\n\ndef run(x, y, n):\n{launch}\n"
    )


def rewrite(name, source):
    return REWRITES[name].rewrite(source)


def loop(*statements):
    return "for i in range(n):\n" + "".join(f"    {statement}\n" for statement in statements)


PLACE_HELPER = "@triton.jit\ndef place():\n    return tl.program_id(0)"
DECLINED = {
    "a helper asks for its place": (REGRIDDING, kernel(f"{COPY}\ntl.store(y, place())", helper=PLACE_HELPER)),
    "a helper from another file": (REGRIDDING, kernel(f"{COPY}\nfinish(y)", helper="from other import finish")),
    "a helper in another module": (REGRIDDING, kernel(f"{COPY}\nother.finish(y)", helper="import other")),
    "the host made the descriptor": (
        ["warp_specialization"],
        kernel(loop("y.store([i, 0], tl.dot(x.load([i, 0]), x.load([0, i])))")),
    ),
    "the inner loop carries its pointers": (
        ["flattening"],
        kernel(loop("p = x", "for k in range(n):", "    tl.dot(tl.load(p), tl.load(p))", "    p += B")),
    ),
    "programs wait for each other": (REGRIDDING, kernel(f"while tl.atomic_add(y, 0) < n:\n    pass\n{COPY}")),
    "the kernel is passed around": (REGRIDDING, kernel(launch=f"{LAUNCH}\nlaunch_again(kernel)")),
    "it is persistent already": (
        REGRIDDING,
        kernel("for i in range(tl.program_id(0), n, tl.num_programs(0)):\n    tl.store(y + i, 0)"),
    ),
    "a nested return": (REGRIDDING[:2], kernel(f"if n > 1:\n    if n > 2:\n        return\n{COPY}")),
    "the grid comes from a call": ((*REGRIDDING[:2], "even_masks"), kernel(launch="kernel[plan(n)](x, y, n, 64)")),
    "the size changes after the grid is made": (
        (*REGRIDDING[:2], "even_masks"),
        kernel(launch="grid = (triton.cdiv(n, 64),)\nn -= 64\nkernel[grid](x, y, n, 64)"),
    ),
    "the grid is padded": (["even_masks"], kernel(launch="kernel[(triton.cdiv(n, 64) + 1,)](x, y, n, 64)")),
    "the grid is for another block": (["even_masks"], kernel(launch="kernel[(triton.cdiv(n, 32),)](x, y, n, 64)")),
    "one launch has another grid": (["even_masks"], kernel(launch=f"{LAUNCH}\nkernel[(n,)](x, y, n, 64)")),
    "the index is shifted": (["even_masks"], kernel(COPY.replace("* B +", "* B + 1 +"))),
    "the index moves in a loop": (
        ["even_masks"],
        kernel("at = tl.arange(0, B)\n" + loop("tl.store(y + at, 0, at < n)", "at += B")),
    ),
    "the size shrinks in the kernel": (["even_masks"], kernel(f"n -= 1\n{COPY}")),
    "the loop starts between blocks": (
        ["even_masks"],
        kernel("for i in range(1, n, B):\n    tl.store(y + i + tl.arange(0, B), 0, i + tl.arange(0, B) < n)"),
    ),
    "the grid is no whole number of rows": (
        ["grouped_order"],
        kernel("pid = tl.program_id(0)\ntl.store(y + pid // n, pid % n)", "kernel[(n + 3,)](x, y, n, 64)"),
    ),
    "the undivided index is used too": (
        ["grouped_order"],
        kernel("pid = tl.program_id(0)\ntl.store(y + pid, pid // n + pid % n)", "kernel[(n * n,)](x, y, n, 64)"),
    ),
    "rows take different branches": (["row_tiles"], kernel(f"{ROW}if tl.sum(v) > 0:\n    tl.store(y + at, v)")),
    "rows have different lengths": (
        ["row_tiles"],
        kernel(f"{ROW}for i in range(tl.program_id(0)):\n    tl.store(y + at, v)"),
    ),
    "a row is sorted": (["row_tiles"], kernel(f"{ROW}tl.store(y + at, tl.sort(v))")),
    "all rows write one place": (["row_tiles"], kernel(f"{ROW}tl.store(y, tl.sum(v))")),
    "a size is used as a tensor": (["constant_sizes"], kernel(f"{COPY}\ntl.store(y, n.to(tl.float32))")),
    "a size widens a loaded index": (["constant_sizes"], kernel("code = tl.load(x)\ntl.store(y + code * n, 1)")),
    "a grid is changed after it is made": (
        ["persistent", "coarsening"],
        kernel(launch="grid = [1]\nif n > 64:\n    grid[0] = triton.cdiv(n, 64)\nkernel[grid](x, y, n, B=64)"),
    ),
    "min is the author's": (["persistent"], kernel(launch=f"min = 0.0\n{LAUNCH}")),
    "a negative size is divided": (["constant_sizes"], kernel(f"{COPY}\ntl.store(y, (B - n) // 3)")),
    "the author chose the hints": (
        ["cache_hints"],
        kernel('tl.store(y, tl.load(x, volatile=True), eviction_policy="evict_last")'),
    ),
}


@pytest.mark.parametrize(("name", "why"), [(name, why) for why, (names, _) in DECLINED.items() for name in names])
def test_declines(name, why):
    assert rewrite(name, DECLINED[why][1]) is None


@pytest.mark.parametrize(
    ("name", "source", "expected"),
    [
        ("persistent", kernel(), "kernel[(min(triton.cdiv(n, 64), PROGRAMS_PER_SM * sm_count()),)](x, y, n, B=64)"),
        ("persistent", kernel(), "\nimport torch\n"),
        ("persistent", kernel(helper="sm_count = PROGRAMS_PER_SM = 0"), "PROGRAMS_PER_SM_2 * sm_count_2()"),
        ("coarsening", kernel(), "kernel[(triton.cdiv(triton.cdiv(n, 64), TILES_PER_PROGRAM.value),)]"),
        ("reversed_order", kernel(), "place_x = tl.num_programs(0) - 1 - place_x"),
        ("even_masks", kernel(), '"EVEN_N": lambda args: args["n"] % args["B"] == 0'),
        ("even_masks", kernel("tl.store(y, 0, tl.arange(0, B) < n)"), 'lambda args: args["n"] >= args["B"]'),
        ("constant_sizes", kernel(), "def kernel(x, y, n: tl.constexpr, B: tl.constexpr):"),
        ("constant_sizes", kernel("tl.store(y + tl.load(x).to(tl.int64) * n, 1)"), "n: tl.constexpr"),
        ("persistent", kernel(launch="grid = [n]\nkernel[grid](x, y, n, B=64)"), "grid = (min(n, "),
        ("cache_hints", kernel(), "tl.load(x + at, at < n, eviction_policy=STREAMED_POLICY)"),
        ("cache_hints", kernel("tl.store(y, tl.load(x))"), "tl.load(x, eviction_policy=REUSED_POLICY)"),
        ("row_tiles", kernel(f"{ROW}tl.store(y + at, tl.cumsum(v, 0))"), "tl.cumsum(v, -1), mask=live)"),
    ],
)
def test_writes(name, source, expected):
    assert expected in rewrite(name, source)


@pytest.mark.parametrize(
    ("body", "arguments", "pipelined"),
    [
        ("tl.store(y + i + 1, tl.load(x + i))", "x, y", True),
        ("tl.store(y + i + 1, tl.load(y + i))", "x, y", False),
        ("tl.store(y + i + 1, tl.load(x + i))", "x, x", False),
        ("p = tl.load(x + i).to(tl.pointer_type(tl.int32))\ntl.store(y + i, tl.load(p + n))", "x, y", False),
    ],
)
def test_loads_that_may_see_a_store_are_not_pipelined(body, arguments, pipelined):
    source = kernel(f"i = tl.program_id(0)\n{body}", f"kernel[(n,)]({arguments}, n, 64)")
    assert ("num_stages=TILE_STAGES" in rewrite("coarsening", source)) == pipelined


def test_a_line_that_grows_too_long_is_broken():
    source = rewrite("cache_hints", kernel(COPY.replace("at", "offsets_here")))
    assert max(map(len, source.splitlines())) <= 110
    assert "    tl.store(\n        y + offsets_here, " in source


@pytest.mark.parametrize("name", REWRITES)
def test_an_authors_own_pipeline_is_left_alone(name):
    assert rewrite(name, (seeds.FOLDER / "gemm" / "tlx.py").read_text()) is None


@pytest.mark.parametrize("name", REWRITES)
def test_a_file_without_kernels_is_left_alone(name):
    assert rewrite(name, "run = abs") is None
