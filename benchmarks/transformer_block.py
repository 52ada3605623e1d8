"""Times a transformer block in plain PyTorch, and the same block with exported operators.

    python benchmarks/transformer_block.py [ARCHIVE] [--tokens N] [--only PROBLEM ...]

It exports `rmsnorm`, `add_rmsnorm`, `linear`, `gqa` and `swiglu` from the archive, by default the shipped one. One that
has no winner there stays with PyTorch.
The block has the sizes of Llama 3 8B, in bfloat16. Without a GPU it is tiny, and only the references run.
"""

import argparse
import copy
import importlib.util
import random
import statistics
import tempfile
import time
import timeit
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import torch
from torch.nn import functional

import warpsmith

GPU = torch.cuda.is_available()
HIDDEN, HEADS, KV_HEADS, WIDTH = (4096, 32, 8, 14336) if GPU else (128, 2, 1, 256)
ROUNDS, CALLS = 15, 5
synchronize = torch.cuda.synchronize if GPU else torch.cpu.synchronize


def add_rmsnorm(x, residual, gain):
    summed = x + residual
    return functional.rms_norm(summed, gain.shape, gain, eps=1e-5), summed


PLAIN = {
    "rmsnorm": lambda x, gain: functional.rms_norm(x, gain.shape, gain, eps=1e-6),
    "add_rmsnorm": add_rmsnorm,
    "linear": functional.linear,
    "gqa": lambda q, k, v: functional.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True),
    "swiglu": lambda x, gate, up: functional.silu(functional.linear(x, gate)) * functional.linear(x, up),
}


class Block(torch.nn.Module):
    def __init__(self, tokens):
        super().__init__()
        self.head = HIDDEN // HEADS
        linear = partial(torch.nn.Linear, bias=False)
        self.qkv, self.out = linear(HIDDEN, (HEADS + 2 * KV_HEADS) * self.head), linear(HIDDEN, HIDDEN)
        self.gate, self.up, self.down = linear(HIDDEN, WIDTH), linear(HIDDEN, WIDTH), linear(WIDTH, HIDDEN)
        self.gain, self.mlp_gain = (torch.nn.Parameter(1 + torch.rand(HIDDEN)) for _ in range(2))
        angles = torch.outer(torch.arange(tokens), 5e5 ** -(torch.arange(0, self.head, 2) / self.head))
        self.cos, self.sin = torch.nn.Buffer(angles.cos()), torch.nn.Buffer(angles.sin())

    def rotate(self, x):
        first, second = x.chunk(2, -1)
        return torch.cat([first * self.cos - second * self.sin, second * self.cos + first * self.sin], -1)

    def forward(self, x, ops):
        heads = ops["linear"](ops["rmsnorm"](x, self.gain), self.qkv.weight)
        q, k, v = heads.view(1, len(x), -1, self.head).transpose(1, 2).split([HEADS, KV_HEADS, KV_HEADS], 1)
        attended = ops["gqa"](self.rotate(q), self.rotate(k), v).transpose(1, 2).reshape(x.shape)
        normed, x = ops["add_rmsnorm"](ops["linear"](attended, self.out.weight), x, self.mlp_gain)
        return x + ops["linear"](ops["swiglu"](normed, self.gate.weight, self.up.weight), self.down.weight)


def export(archive, folder, problem):
    try:
        warpsmith.export(problem, path := Path(folder, f"{problem}.py"), archive=archive, shipped=not archive)
    except warpsmith.InputError as error:
        print(f"{problem} stays with PyTorch: {error}")
        return None
    return path


def load(path):
    spec = importlib.util.spec_from_file_location(path.stem, path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


def operators(runs):
    """The attention kernels were verified on contiguous tensors, so the exported block pays for any copies."""
    ops = PLAIN | runs
    if attend := runs.get("gqa"):
        ops["gqa"] = lambda q, k, v: attend(q.contiguous(), k.contiguous(), v.contiguous(), True)
    return ops


def dispatch_us(module, arguments):
    """What `run` adds to a call, with a kernel that does nothing."""
    result = module.run(*arguments)

    def idle(*_):
        return result

    choice = module.OPERATOR.dispatcher.choose(arguments)
    kernel, choice.kernel = choice.kernel, idle
    through, direct = (min(timeit.repeat(partial(f, *arguments), number=2000, repeat=15)) for f in (module.run, idle))
    choice.kernel = kernel
    return (through - direct) / 2000 * 1e6


def graphed(call):
    synchronize()
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        call()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), stream=stream):
        output = call()

    def replay():
        graph.replay()
        return output

    return replay


def wall_us(call):
    """A short burst after a rest, which keeps the GPU below its power limit."""
    synchronize()
    time.sleep(0.02)
    began = time.perf_counter()
    for _ in range(CALLS):
        call()
    synchronize()
    return (time.perf_counter() - began) / CALLS * 1e6


def compare(mode, plain, exported, exact):
    errors = [float((call().float() - exact).norm() / exact.norm()) for call in (plain, exported)]
    apart = float((exported().float() - plain().float()).norm() / exact.norm())
    rounds = [{call: wall_us(call) for call in random.sample([plain, exported], 2)} for _ in range(ROUNDS)]
    before, after = (statistics.median(times[call] for times in rounds) for call in (plain, exported))
    low, middle, high = statistics.quantiles(times[plain] / times[exported] for times in rounds)
    speed = f"{before:.0f} | {after:.0f} | {middle:.3f}x ({low:.3f} to {high:.3f})"
    print(f"| {mode} | {speed} | {errors[0]:.2e} | {errors[1]:.2e} | {apart:.2e} |", flush=True)
    return errors[1] <= 1.5 * errors[0]


@torch.no_grad()
def measure(modules, tokens):
    torch.manual_seed(0)
    with torch.device("cuda" if GPU else "cpu"):
        block, x = Block(tokens).bfloat16(), torch.randn(tokens, HIDDEN).bfloat16()
    exact = copy.deepcopy(block).float()(x.float(), PLAIN)
    seen = []

    def noting(name, *arguments):
        seen.append((name, arguments))
        return modules[name].run(*arguments)

    block(x, operators({name: partial(noting, name) for name in modules}))
    print(f"{torch.cuda.get_device_name() if GPU else 'CPU'}, torch {torch.__version__}, {tokens} tokens")
    print("\n| Call | Served by | Dispatch adds, us | Reference, us | Exported, us |\n|---|---|---|---|---|")
    for name, arguments in seen:
        module = modules[name]
        calls = [partial(function, *arguments) for function in (module.OPERATOR.reference, module.run)]
        times = " | ".join(f"{statistics.median(wall_us(call) for _ in range(5)):.0f}" for call in calls)
        print(f"| `{name}` | {module.explain(*arguments)} | {dispatch_us(module, arguments):.2f} | {times} |")

    both = [PLAIN, operators({name: module.run for name, module in modules.items()})]
    eager = [partial(block, x, ops) for ops in both]
    print("\n| Mode | PyTorch, us | Exported, us | Speed-up (quartiles) | PyTorch's error | Exported error | Apart |")
    print("|---|---|---|---|---|---|---|")
    accurate = [compare("Eager", *eager, exact)]
    if GPU:
        accurate.append(compare("CUDA graph", *map(graphed, eager), exact))
    compiled = torch.compile(block, fullgraph=True, dynamic=False)
    accurate.append(compare("`torch.compile`", *(partial(compiled, x, ops) for ops in both), exact))
    print("\nErrors are norms, relative to that of the plain block's output in float32.")
    if not all(accurate):
        raise SystemExit("the exported block is less accurate than the plain one")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("archive", type=Path, nargs="?")
    parser.add_argument("--tokens", type=int, default=4096 if GPU else 16)
    parser.add_argument("--only", nargs="+", choices=list(PLAIN), default=list(PLAIN))
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor() as pool:
        paths = list(filter(None, pool.map(partial(export, options.archive, folder), options.only)))
        if not paths:
            raise SystemExit("there is nothing to export")
        measure({path.stem: load(path) for path in paths}, options.tokens)


if __name__ == "__main__":
    main()
