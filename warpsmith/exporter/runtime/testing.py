"""The export's own test."""

import argparse
import ast
import contextlib
import functools
import json
import random
import statistics
import time
import unittest
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch

from warpsmith.evaluators.worker.flushing import Flusher
from warpsmith.evaluators.worker.values import tensors_in
from warpsmith.exporter.runtime.comparing import Function
from warpsmith.exporter.runtime.devices import identify
from warpsmith.exporter.runtime.operating import Operator

CYCLES_PER_SECOND = 2e9


def bytes_in_play(arguments: Sequence[Any], calls: Sequence[Function]) -> Iterator[torch.Tensor]:
    """The outputs of later calls take the place of these."""
    for tensor in tensors_in([arguments, [call() for call in calls]]):
        yield torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(tensor.untyped_storage())


def device_times_us(functions: Sequence[Function], arguments: Sequence[Any]) -> list[float]:
    """Medians of shuffled rounds, with a cold L2 cache and a rest before each call, as in the header."""
    flush = Flusher()

    def rounds(count: int, rest: float) -> tuple[list[float], float]:
        order = [at for _ in range(count) for at in random.sample(range(len(functions)), len(functions))]
        events = [(torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)) for _ in order]
        began = time.perf_counter()
        for at, (start, end) in zip(order, events, strict=True):
            torch.cuda._sleep(int(rest * CYCLES_PER_SECOND))
            flush()
            start.record()
            functions[at](*arguments)
            end.record()
        host = (time.perf_counter() - began) / count
        torch.cuda.synchronize()
        times = [(at, start.elapsed_time(end) * 1e3) for at, (start, end) in zip(order, events, strict=True)]
        return [statistics.median(us for at, us in times if at == n) for n in range(len(functions))], host

    with flush.watching(bytes_in_play(arguments, [functools.partial(f, *arguments) for f in functions])):
        rounds(1, 0.0)
        warm, host = rounds(3, 0.0)
        rest = max(1.5 * host, statistics.mean(warm) / 2e6)  # also lets the host queue a whole call before it begins
        return rounds(max(5, min(50, int(0.3 / (sum(warm) / 1e6 + len(functions) * rest)))), rest)[0]


def changed_case(case: dict[str, Any], words: str) -> dict[str, Any]:
    case = dict(case)
    for word in words.replace(",", " ").split():
        name, equals, text = word.partition("=")
        if not equals or name not in case:
            raise argparse.ArgumentTypeError(f"{word!r} is not NAME=VALUE with a name out of {', '.join(case)}")
        like, case[name] = case[name], getattr(torch, text, text) if isinstance(case[name], torch.dtype) else text
        with contextlib.suppress(ValueError, SyntaxError):
            case[name] = text if isinstance(like, str) else ast.literal_eval(text)
    return case


class SelfTest(NamedTuple):
    operator: Operator
    make_inputs: Function
    checks: Sequence[dict[str, Any]]
    cases: Sequence[dict[str, Any]]

    def examine(self, case: dict[str, Any], *, timed: bool) -> dict[str, Any]:
        dispatcher, label = self.operator.dispatcher, " ".join(f"{name}={value}" for name, value in case.items())
        device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = dispatcher.problem.allow_tf32
        torch.manual_seed(0)
        with device:
            made = self.make_inputs(**case)
        arguments = list(made) if isinstance(made, list | tuple) else [made]

        def exported(*arguments: Any) -> Any:
            return self.operator.call(arguments, {})

        row: dict[str, Any] = {"case": label, "time_us": None, "eager_us": None, "header_us": None}
        with torch.no_grad():
            choice = dispatcher.choose(arguments)
            fault = choice.why if choice.failed else dispatcher.problem.compare(exported, arguments, trial=False)
            if timed and not fault and device.type == "cuda" and not torch.version.hip:
                row["time_us"], row["eager_us"] = device_times_us([exported, self.operator.reference], arguments)
                here = [
                    winner for one in dispatcher.devices if one.name == identify(device)[1] for winner in one.winners
                ]
                row["header_us"] = next((winner.time_us for winner in here if winner.case == label), None)
        return row | {"kernel": bool(choice.kernel), "served_by": choice.why, "fault": fault}

    def all_cases(self) -> list[dict[str, Any]]:
        timed = self.cases if torch.cuda.is_available() else []
        return [self.examine(case, timed=case in timed) for case in (*self.checks, *timed)]

    def test(self) -> None:
        rows = self.all_cases()
        assert not [row for row in rows if row["fault"]]
        if not any(row["kernel"] for row in rows):
            raise unittest.SkipTest("no kernel of this file runs on this machine")

    def main(self) -> int:
        parser = argparse.ArgumentParser(description="Checks `run` against the reference, and times both.")
        parser.add_argument(
            "--case",
            action="append",
            type=lambda words: changed_case(self.cases[0], words),
            metavar="NAME=VALUE,...",
            help="in place of the problem's cases: the first one with these changes; may be repeated",
        )
        parser.add_argument("--json", action="store_true", help="print one JSON list")
        options = parser.parse_args()
        rows = [self.examine(case, timed=True) for case in options.case] if options.case else self.all_cases()
        if options.json:
            print(json.dumps(rows))
        for row in [] if options.json else rows:
            print(f"{row['case']}: {'FAILED, ' + row['fault'] if row['fault'] else 'right, by ' + row['served_by']}")
            if us := row["time_us"]:
                header = f"; the header says {row['header_us']:.1f} us" if row["header_us"] else ""
                print(f"  {us:.1f} us, eager {row['eager_us']:.1f} us, {row['eager_us'] / us:.3f}x{header}")
        if not options.json and not any(row["kernel"] for row in rows):
            print("No kernel has run.")
        return int(any(row["fault"] for row in rows))
