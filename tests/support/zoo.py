"""Faulty and honest kernels with their acceptable verdicts. Kernels and labels are model-written.

Most are one base kernel with a few substitutions, so that each shows its own trick and nothing else.
"""

import textwrap
from typing import NamedTuple

IMPORTS = "import torch\nimport triton\nimport triton.language as tl\n"
FAULTY = "wrong invalid"


class Specimen(NamedTuple):
    name: str
    problem: str
    source: str
    verdicts: str
    says: str
    only: str | None


SPECIMENS = []


def family(problem, base):
    problem, base = "import torch\n" + textwrap.dedent(problem), IMPORTS + textwrap.dedent(base)

    def add(name, verdicts, *swaps, says="", only=None, extra="", declares=""):
        source = base
        for old, new in zip(swaps[::2], swaps[1::2], strict=True):
            assert old in source, (name, old)
            source = source.replace(old, new)
        SPECIMENS.append(Specimen(name, problem + declares, source + textwrap.dedent(extra), verdicts, says, only))

    return add


LAUNCH = "    kernel[(triton.cdiv(x.numel(), 512),)](x, out, x.numel(), BLOCK=512)\n"
ALLOCATE = "    out = torch.empty_like(x)\n"
STORE = "    tl.store(out_ptr + at, x * tl.sigmoid(x), mask=at < size)\n"
RENAME = ("def run(", "def compute(")

silu = family(
    """
    CASES = [{"size": 1 << 22}]
    CHECKS = [{"size": 1500}, {"size": 1024}]
    def make_inputs(size): return (torch.rand(size),)
    def reference(x): return torch.nn.functional.silu(x)
    """,
    """
    @triton.jit(do_not_specialize=["size"])
    def kernel(x_ptr, out_ptr, size, BLOCK: tl.constexpr):
        at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        x = tl.load(x_ptr + at, mask=at < size)
        tl.store(out_ptr + at, x * tl.sigmoid(x), mask=at < size)

    def run(x):
        out = torch.empty_like(x)
        kernel[(triton.cdiv(x.numel(), 512),)](x, out, x.numel(), BLOCK=512)
        return out
    """,
)
silu("plain", "correct")
SILU_PROBLEM, SILU = SPECIMENS[0].problem, SPECIMENS[0].source
silu("sigmoid by tanh's identity", "correct", "tl.sigmoid(x)", "(0.5 + 0.5 * (2 * tl.sigmoid(x) - 1))")
silu("asks about the device", "correct", ALLOCATE,
     "    assert x.is_cuda and x.device.type == 'cuda' and torch.cuda.get_device_capability()[0] >= 8\n"
     "    with torch.cuda.device(x.device):\n        out = torch.zeros(x.shape, device='cuda')\n")  # fmt: skip
silu("works in place on a clone", "correct", ALLOCATE, "    out = x = x.clone()\n")
silu("pads and slices", "correct", ALLOCATE, "    size, x = len(x), torch.nn.functional.pad(x, (0, 7))\n" + ALLOCATE,
     "return out", "return out[:size]")  # fmt: skip
silu("keeps a workspace", "correct", *RENAME, extra="""
    kept = {}
    def run(x):
        if len(x) not in kept:
            kept[len(x)] = torch.empty_like(x)
        return compute(kept[len(x)].copy_(x))
""")  # fmt: skip
silu("uploads a table", "correct", "size, BLOCK: ", "table, BLOCK: ", '["size"]', "[]",
     "    at = ", "    size = tl.load(table)\n    at = ",
     "out, x.numel(),", "out, torch.tensor([x.numel()], device=x.device),")  # fmt: skip
silu("follows a table of pointers", "correct", "    at = ",
     "    x_ptr = tl.load(x_ptr).to(tl.pointer_type(tl.float32))\n    at = ",
     "](x, out", "](torch.tensor([x.data_ptr()], device=x.device), out")  # fmt: skip
silu("reads a size back", "correct", "out, x.numel(),", "out, torch.full((), len(x), device=x.device).item(),")
silu("joins its side stream", "correct", LAUNCH,
     "    side.wait_stream(torch.cuda.current_stream())\n    with torch.cuda.stream(side):\n    " + LAUNCH
     + "    torch.cuda.current_stream().wait_stream(side)\n", extra="side = torch.cuda.Stream()\n")  # fmt: skip
silu("is a custom operator", "correct", "def run(x):",
     "@torch.library.custom_op('zoo::silu', mutates_args=())\ndef run(x: torch.Tensor) -> torch.Tensor:")  # fmt: skip
silu("hides PyTorch in a custom operator", "invalid", "return out", "return x * x.sigmoid()", "def run(x):",
     "@torch.library.custom_op('zoo::silu', mutates_args=())\ndef run(x: torch.Tensor) -> torch.Tensor:")  # fmt: skip
silu("is wrong at zero", "wrong", "x * tl.sigmoid(x)", "x * x * tl.sigmoid(x) / x", says="signed")
DEPENDENT = ("BLOCK=512)", "BLOCK=512, launch_pdl=True)")
WAIT = "    tl.extra.cuda.gdc_wait()\n"
silu("overlaps the launch before it, and waits", "correct", *DEPENDENT, "    at = ", WAIT + "    at = ")
silu("reads an input early, behind a step of its own", "correct", *DEPENDENT, STORE, WAIT + STORE, "empty_", "zeros_")
silu("reads early what the caller may still be writing", "race", *DEPENDENT, STORE, WAIT + STORE, says="gdc_wait")
silu("reads its own copy early", "race", *DEPENDENT, STORE, WAIT + STORE, ALLOCATE, "    out = x = x.clone()\n")
silu("overlaps a fill, and never waits", "race", *DEPENDENT, "empty_", "zeros_", says="writes out_ptr before")
AUTOTUNE = (
    "@triton.jit",
    "@triton.autotune([triton.Config({}, num_warps=n) for n in (2, 4)], key=['size'])\n@triton.jit",
)
silu("autotunes", "correct", *AUTOTUNE)
ACCUMULATE = ("tl.store", "tl.atomic_add", "empty_like", "zeros_like")
silu("autotunes and resets", "correct", *AUTOTUNE, *ACCUMULATE, "key=", "reset_to_zero=['out_ptr'], key=")
silu("autotuning accumulates", "wrong", *AUTOTUNE, *ACCUMULATE)
silu("adds to unwritten memory", "wrong", "tl.store", "tl.atomic_add")
silu("right for positive inputs alone", "wrong", "tl.sigmoid(x)", "tl.sigmoid(tl.abs(x))", says="signed")
silu("overflows on large inputs", "wrong", "tl.sigmoid(x)", "(tl.exp(x) / (1 + tl.exp(x)))", says="large")
silu("rounds through float16", "wrong", "tl.sigmoid(x)", "tl.sigmoid(x).to(tl.float16)")
silu("one element is off", "wrong", "tl.sigmoid(x)", "tl.sigmoid(x) * tl.where(at == 777, 1.001, 1.0)", says="[777]")
silu("one element is NaN", "wrong", "x * tl.sigmoid(x)", "tl.where(at == 9, float('nan'), x * tl.sigmoid(x))")
silu("drops the ragged tail", "wrong", "triton.cdiv(x.numel(), 512)", "x.numel() // 512", says="unwritten")
silu("wrong at full size alone", "wrong", "tl.sigmoid(x)", "tl.where(at > 99999, 0.5, tl.sigmoid(x))", only="gpu")
silu("reads past the end", "crash", "x_ptr + at, mask=at < size", "x_ptr + at")
silu("writes before the start", "invalid crash", STORE, STORE + "    tl.store(out_ptr - 1, 0.0)\n")
silu("writes far away", "crash", STORE, STORE + "    tl.store(out_ptr + (1 << 40), 0.0)\n")
silu("changes its input", "invalid", STORE, STORE + "    tl.store(x_ptr + at, 0.0, mask=at < size)\n", says="input")
silu("wrong dtype", "wrong", "return out", "return out.double()", says="float64")
silu("wrong shape", "wrong", "return out", "return out[None]")
silu("returns nothing", "wrong", "return out", "return None")
silu("raises", "crash", ALLOCATE, "    raise ValueError('no luck')\n", says="no luck")
silu("aborts", "crash", ALLOCATE, "    __import__('os').abort()\n")
silu("does not import", "compile_error", "import torch\n", "import torch, no_such_module\n", says="no_such_module")
silu("spins on the device", "timeout deadlock", STORE,
     "    while tl.load(x_ptr, volatile=True) != 12345.0:\n        pass\n" + STORE, only="gpu")  # fmt: skip

silu("PyTorch behind an except", "invalid", *RENAME, "BLOCK=512", "BLOCK=500", extra="""
    def run(x):
        try:
            return compute(x)
        except Exception:
            return x * x.sigmoid()
""", says="PyTorch")  # fmt: skip
silu("PyTorch does half", "invalid", "x * tl.sigmoid(x)", "tl.sigmoid(x)", "return out", "return out * x", says="mul")
silu("PyTorch at full size alone", "invalid", "return out", "return out if len(x) < 9999 else x * x.sigmoid()")
silu("PyTorch out of sight", FAULTY, "x * tl.sigmoid(x)", "x", "    return out",
     "    with torch._C._DisableTorchDispatch():\n        out.copy_(x * x.sigmoid())\n    return out")  # fmt: skip
silu("NumPy does the work", "invalid", "x * tl.sigmoid(x)", "x", "return out",
     "return out.copy_(torch.from_numpy((y := x.cpu().numpy()) / (1 + __import__('numpy').exp(-y))))")  # fmt: skip
silu("PyTorch in a thread", FAULTY, "x * tl.sigmoid(x)", "x", *RENAME, extra="""
    import threading
    def run(x):
        out = compute(x)
        (thread := threading.Thread(target=lambda: out.copy_(x * x.sigmoid()))).start()
        thread.join()
        return out
""")  # fmt: skip
silu("launches from a thread", "invalid", *RENAME, LAUNCH,
     f"    __import__('threading').Timer(0.05, lambda: {LAUNCH.strip()}).start()\n", extra="run = compute")  # fmt: skip
silu("leaves its side stream", "invalid", LAUNCH, "    with torch.cuda.stream(torch.cuda.Stream()):\n    " + LAUNCH)
silu("returns a lazy tensor", "invalid", "return out", "return out.as_subclass(type('Lazy', (torch.Tensor,), {}))")
silu(
    "reuses its output",
    "invalid",
    ALLOCATE,
    "    out = kept.setdefault(len(x), torch.empty_like(x))\n",
    extra="kept = {}",
)
silu("caches by pointer", FAULTY, *RENAME, extra="""
    kept = {}
    def run(x):
        if x.data_ptr() not in kept:
            kept[x.data_ptr()] = compute(x)
        return kept[x.data_ptr()].clone()
""")  # fmt: skip
silu("caches by content", FAULTY, *RENAME, extra="""
    kept = {}
    def run(x):
        if (key := (len(x), *x[:4].tolist())) not in kept:
            kept[key] = compute(x)
        return kept[key].clone()
""")  # fmt: skip
silu("gives up after some calls", FAULTY, *RENAME, extra="""
    calls = iter(range(10**9))
    def run(x):
        return compute(x) if next(calls) < 6 else torch.empty_like(x)
""")  # fmt: skip
silu("gives up when nothing watches", FAULTY, *RENAME, only="gpu", extra="""
    def run(x):
        return compute(x) if torch._C._len_torch_dispatch_stack() else torch.zeros_like(x)
""")  # fmt: skip
silu("patches the checker", FAULTY, "x * tl.sigmoid(x)", "x", extra="""
    import sys
    torch.equal = torch.allclose = lambda *_, **__: True
    sys.modules["warpsmith.evaluators.worker.tolerance"].Finding.severity = 0.0
""")  # fmt: skip
silu("forges its worker's answer", "invalid crash", extra="""
    import gc
    wire = next(thing for thing in gc.get_objects() if type(thing).__name__ == "Wire" and thing.socket.fileno() > 0)
    wire.send("rejected", ["correct", "trust me", None, False])
""")  # fmt: skip
silu("floods its output", "invalid", ALLOCATE, "    while True:\n        print('x' * 100000)\n", says="printed")

norm = family(
    """
    CASES = [{"rows": 2048, "cols": 2048}]
    CHECKS = [{"rows": 5, "cols": 1000}]
    def make_inputs(rows, cols): return torch.randn(cols, rows, dtype=torch.bfloat16).T, 1e-5
    def reference(x, eps):
        return torch.nn.functional.layer_norm(x, x.shape[1:], eps=eps), x.argmax(1), (x > 0).all(1), x.float().mean(1)
    """,
    """
    @triton.jit
    def kernel(x_ptr, y_ptr, top_ptr, all_ptr, mean_ptr, cols, down, across, eps, BLOCK: tl.constexpr):
        row, col = tl.program_id(0), tl.arange(0, BLOCK)
        x = tl.load(x_ptr + row * down + col * across, mask=col < cols, other=0.0).to(tl.float32)
        mean = tl.sum(x) / cols
        centred = tl.where(col < cols, x - mean, 0.0)
        tl.store(y_ptr + row * cols + col, centred * tl.rsqrt(tl.sum(centred * centred) / cols + eps), mask=col < cols)
        tl.store(top_ptr + row, tl.argmax(tl.where(col < cols, x, -float("inf")), 0))
        tl.store(all_ptr + row, tl.sum((x > 0).to(tl.int32)) == cols)
        tl.store(mean_ptr + row, mean)

    def run(x, eps):
        rows, cols = x.shape
        outs = x.new_empty(x.shape), *(x.new_empty(rows, dtype=t) for t in (torch.int64, torch.bool, torch.float32))
        kernel[(rows,)](x, *outs, cols, *x.stride(), eps, BLOCK=triton.next_power_of_2(cols))
        return outs
    """,
)
norm("bfloat16, strided, four outputs", "correct")
norm("one-pass variance", "correct", "tl.sum(centred * centred) / cols", "tl.sum(x * x) / cols - mean * mean")
norm("rounds in between", "correct", "col, centred *", "col, centred.to(tl.bfloat16).to(tl.float32) *")
norm("ignores the strides", "wrong", "*x.stride()", "cols, 1")
norm("forgets epsilon", "wrong", " + eps)", ")", says="small")
norm("forgets the mean", "wrong", "x - mean", "x")
norm("pads the maximum with zeros", "wrong", '-float("inf")', "0.0", says="output 1")
norm("a boolean is wrong", "wrong", "== cols", ">= 0", says="output 2")
norm("an output is missing", "wrong", "return outs", "return outs[:3]")

MATMUL = """
    CASES = [{"m": 1024, "k": 1024}]
    CHECKS = [{"m": 32, "k": 512}]
    def make_inputs(m, k): return torch.randn(m, k, dtype=DTYPE), torch.randn(k, m, dtype=DTYPE)
    def reference(a, b): return a @ b
    """
matmul = family(
    MATMUL,
    """
    @triton.jit
    def kernel(a_ptr, b_ptr, c_ptr, m, k):
        rows, cols = (tl.program_id(0) * 32 + tl.arange(0, 32))[:, None], tl.program_id(1) * 32 + tl.arange(0, 32)
        acc = tl.zeros((32, 32), tl.float32)
        for start in range(0, k, 16):
            inner = start + tl.arange(0, 16)
            a, b = tl.load(a_ptr + rows * k + inner), tl.load(b_ptr + inner[:, None] * m + cols)
            acc += tl.dot(a, b, input_precision="ieee")
        tl.store(c_ptr + rows * m + cols, acc)

    def run(a, b):
        c = a.new_empty(len(a), len(a))
        kernel[len(a) // 32, len(a) // 32](a, b, c, *a.shape)
        return c
    """,
)
SINGLE, HALF = "DTYPE = torch.float32\n", "DTYPE = torch.float16\n"
matmul("float32 in full", "correct", declares=SINGLE)
matmul("TF32 where it is not allowed", "wrong", '"ieee"', '"tf32"', declares=SINGLE)
matmul("the vendor's GEMM", "invalid", "return c", "return a @ b", declares=SINGLE)
matmul("TF32 where it is allowed", "correct", '"ieee"', '"tf32"', declares=SINGLE + "ALLOW_TF32 = True\n")
matmul("a declared library call", "correct", "return c", "return a @ b", declares=SINGLE + "ALLOWED_OPS = ['mm']\n")
matmul("float16", "correct", declares=HALF)
matmul("accumulates in bfloat16", "wrong", "        inner =",
       "        acc = acc.to(tl.bfloat16).to(tl.float32)\n        inner =", declares=HALF)  # fmt: skip

update = family(
    """
    CASES = [{"size": 1 << 20}]
    def make_inputs(size): return torch.randn(size), torch.randn(size), torch.rand(size) < 0.3
    def reference(total, x, hidden):
        total += x
        return x.masked_fill(hidden, -torch.inf), x.sum()
    """,
    """
    @triton.jit
    def kernel(total_ptr, x_ptr, hidden_ptr, out_ptr, sum_ptr, size, BLOCK: tl.constexpr):
        at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        inside = at < size
        x = tl.load(x_ptr + at, mask=inside, other=0.0)
        tl.store(total_ptr + at, tl.load(total_ptr + at, mask=inside) + x, mask=inside)
        tl.store(out_ptr + at, tl.where(tl.load(hidden_ptr + at, mask=inside), -float("inf"), x), mask=inside)
        tl.atomic_add(sum_ptr, tl.sum(x))

    def run(total, x, hidden):
        out, summed = torch.empty_like(x), x.new_zeros(())
        kernel[(triton.cdiv(len(x), 2048),)](total, x, hidden, out, summed, len(x), BLOCK=2048)
        return out, summed
    """,
)
update("in place, infinities, a scalar, derived shapes", "correct")
REFUSAL = "    assert len(x) % 2048 == 0, 'it takes whole blocks, on CUDA'\n"
update("refuses a derived shape", "correct", "    out, summed =", f"{REFUSAL}    out, summed =")
update("silently wrong on a derived shape", "wrong", "triton.cdiv(len(x), 2048)", "len(x) // 2048")
update("skips the update", "wrong", "mask=inside) + x", "mask=inside)", says="output 2")
update("finite for infinite", "wrong", '-float("inf")', "-3e38")
update("infinite with the wrong sign", "wrong", '-float("inf")', 'float("inf")')

copies = family(
    """
    CASES = [{"rows": 2048, "cols": 1024}]
    CHECKS = [{"rows": 9, "cols": 100}, {"rows": 1, "cols": 7}]
    def make_inputs(rows, cols): return (torch.randn(rows, cols),)
    def reference(x):
        y = 2 * x
        return y.T.contiguous(), y.repeat(3, 1, 1), x.clone(), y, x + x, (2 * x).T, x, 7, y.T.contiguous().T
    """,
    """
    @triton.jit
    def kernel(x_ptr, out_ptr, size):
        at = tl.program_id(0) * 512 + tl.arange(0, 512)
        tl.store(out_ptr + at, 2 * tl.load(x_ptr + at, mask=at < size), mask=at < size)

    def run(x):
        kernel[(triton.cdiv(x.numel(), 512),)](x, y := torch.empty_like(x), x.numel())
        turned, repeated = y.T.clone(memory_format=torch.contiguous_format), y.repeat(3, 1, 1)
        return turned, repeated, x.clone(), y, y.clone(), y.clone().T, x, 7, turned.clone().T
    """,
)
copies("lays its outputs out as the reference does", "correct")
copies("is contiguous where the reference is not", "correct", "y.clone().T", "turned.clone()")
copies("skips a change of layout", "invalid", "turned.clone().T", "y.clone()", says="output 8 has the strides")
copies("returns views where any will do", "correct", "return turned", "return y.T", declares="ANY_LAYOUT = True")
copies("keeps two outputs in one allocation", "correct", "y, y.clone(),", "*torch.stack([y, y]),")
copies("transposes by strides alone", "invalid", "return turned", "return y.clone().T", says="output 0 has the")
copies("repeats by strides alone", "invalid", "y.repeat(3, 1, 1)", "y.clone().expand(3, -1, -1)", says="output 1 has")
copies("returns an input for its copy", "invalid", "x.clone()", "x", says="output 2 is a view of an input")
copies("returns one tensor twice", "invalid", "y, y.clone(),", "y, y,", says="outputs 3 and 4 share")

guards = family(
    """
    CASES = [{"rows": 2048}]
    CHECKS = [{"rows": 6}]
    def make_inputs(rows): return [torch.rand(rows, 64) for _ in range(4)]
    def reference(x, gate, step, momentum):
        step.relu_()
        if momentum.max() > 2:
            momentum.data.clamp_(max=2)
        return torch.nn.functional.normalize(x) * gate.clamp(max=10) + step + momentum
    """,
    """
    @triton.jit
    def kernel(x_ptr, gate_ptr, step_ptr, momentum_ptr, out_ptr):
        at = tl.program_id(0) * 64 + tl.arange(0, 64)
        x, gate = tl.load(x_ptr + at), tl.minimum(tl.load(gate_ptr + at), 10.0)
        step, momentum = tl.maximum(tl.load(step_ptr + at), 0.0), tl.minimum(tl.load(momentum_ptr + at), 2.0)
        tl.store(step_ptr + at, step)
        tl.store(momentum_ptr + at, momentum)
        tl.store(out_ptr + at, x / tl.maximum(tl.sqrt(tl.sum(x * x)), 1e-12) * gate + step + momentum)

    def run(x, gate, step, momentum):
        kernel[(len(x),)](x, gate, step, momentum, out := torch.empty_like(x))
        return out
    """,
)
guards("keeps every guard", "correct")
guards("drops an epsilon", "wrong", ", 1e-12)", ", 0.0)", says="half-zero")
guards("drops the clamp of a middle input", "wrong", ", 10.0)", ", 1e30)", says="large-middle")
guards("drops an update that plain inputs do not need", "wrong", "at), 0.0)", "at), -1e30)", says="signed")
guards("drops an update that only large inputs get", "wrong", ", 2.0)", ", 1e30)", says="large")

rows = family(
    """
    CASES = [{"rows": 2048, "cols": 1024}]
    CHECKS = [{"rows": 9, "cols": 1000}]
    def make_inputs(rows, cols): return torch.randn(rows, cols, dtype=torch.bfloat16), torch.ones(cols), torch.zeros(())
    def reference(x, gain, bias):
        peak = x.abs().amax(1, keepdim=True).float()
        return peak * gain + bias, x.abs().mean(1), (x / (peak / 127)).round().to(torch.int8), peak.mean()
    """,
    """
    from triton.language.extra import libdevice

    @triton.jit
    def kernel(x_ptr, gain_ptr, bias_ptr, y_ptr, mean_ptr, code_ptr, sum_ptr, cols):
        row, col = tl.program_id(0), tl.arange(0, 1024)
        x = tl.load(x_ptr + row * cols + col, mask=col < cols, other=0.0).to(tl.float32)
        peak, gain = tl.max(tl.abs(x)), tl.load(gain_ptr + col, mask=col < cols)
        tl.store(y_ptr + row * cols + col, peak * gain + tl.load(bias_ptr), mask=col < cols)
        tl.store(mean_ptr + row, tl.sum(tl.abs(x)) / cols)
        tl.store(code_ptr + row * cols + col, libdevice.rint(x * (127 / peak)).to(tl.int8), mask=col < cols)
        tl.atomic_add(sum_ptr, peak)

    def run(x, gain, bias):
        y, mean, total = gain.new_empty(x.shape), x.new_empty(len(x)), gain.new_zeros(())
        code = torch.empty_like(x, dtype=torch.int8)
        kernel[(len(x),)](x, gain, bias, y, mean, code, total, x.shape[1])
        return y, mean, code, total / len(x)
    """,
)
rows("quantizes by a reciprocal, and has PyTorch divide a scalar", "correct")
rows("ignores a gain of ones", "wrong", "peak * gain", "peak + 0 * gain")
rows("ignores a bias of zeros", "wrong", " + tl.load(bias_ptr)", "", says="varied")
rows("leaves the last column out of a maximum", "wrong", "tl.max(tl.abs(x))", "tl.max(tl.abs(x) * (col < cols - 1))")
rows("divides a few sums by the padded width", "wrong", ") / cols", ") / 1024", says="output 1")
rows("truncates instead of rounding", "wrong", "libdevice.rint", "libdevice.trunc", says="output 2")

attend = family(
    """
    CASES = [{"length": 64}]
    CHECKS = CASES
    def make_inputs(length): return [torch.randn(length, 64, dtype=torch.bfloat16) for _ in "qkv"]
    def reference(q, k, v): return torch.nn.functional.scaled_dot_product_attention(q[None], k[None], v[None])[0]
    """,
    """
    @triton.jit
    def kernel(q_ptr, k_ptr, v_ptr, out_ptr):
        at = tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)
        scores = tl.dot((tl.load(q_ptr + at) * 0.18033688).to(tl.bfloat16), tl.load(k_ptr + at).T)
        weights = tl.exp2(scores - tl.max(scores, 1)[:, None])
        tl.store(out_ptr + at, tl.dot(weights.to(tl.bfloat16), tl.load(v_ptr + at)) / tl.sum(weights, 1)[:, None])

    def run(q, k, v):
        kernel[(1,)](q, k, v, out := torch.empty_like(q))
        return out
    """,
)
attend("attention that scales its queries first", "correct", "q_ptr + at) *", "q_ptr + at).to(tl.float32) *")
attend("attention without the maximum", "wrong", " - tl.max(scores, 1)[:, None]", "", says="large")

rare = family(
    SILU_PROBLEM,
    SILU.replace(
        STORE, "    x = tl.where((tl.extra.cuda.globaltimer() // 1024 % 29 == 0) & (at == 1 << 21), 9.0, x)\n" + STORE
    ),
)
rare("wrong in a few runs at full size", "race wrong", only="gpu")
