"""Joins the kernels, the problem and the run-time support into one module."""

import contextlib
import json
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

from warpsmith.archive import Archive
from warpsmith.errors import InputError
from warpsmith.evaluators.messages import Birth
from warpsmith.evaluators.processes import Nursery
from warpsmith.exporter.lineup import Lineup, Post, comment
from warpsmith.importer import exporting
from warpsmith.importer.bundling import Bundle
from warpsmith.importer.sections import Namespace, entry_of, guarded_kernel
from warpsmith.problems.files import read_source
from warpsmith.problems.survey import Example, ModelFacts, Survey
from warpsmith.records import digest

PACKAGE = Path(__file__).parent.parent
SUPPORT = [
    "evaluators/worker/flushing.py",
    "evaluators/worker/intercepting.py",
    "evaluators/worker/ties.py",
    "evaluators/worker/tolerance.py",
    "evaluators/worker/values.py",
    "problems/pytorch/weights.py",
    "exporter/runtime/*.py",
]
OWN_NAMES = ["run", "explain", "test_export", "OPERATOR", "SELF_TEST", "MODELS", "ModelNew", "load_error"]
ATOMICS = re.compile(r"atomic_|store_reduce|\b(atom|red|cp\.reduce)\.")  # in Triton, TLX and PTX
LOOP = re.compile(r"\bwhile\b|\bbra\b")
FRESH_READ = re.compile(
    r"volatile|\.cv\b|\bld\.(acquire|relaxed)|\batom\.|^(?>.*?(=|\breturn|\bwhile)).*\batomic_", re.MULTILINE
)
ENTRY = '''\
OPERATOR = Operator(
    "{name}",
    Dispatcher(
        Problem({problem}),
        cases=[
{cases}        ],
        devices=[
{devices}        ],
    ),
    names={names},
    types={types},
    returns={returns},
)
SELF_TEST = SelfTest(OPERATOR, {make_inputs}, {CHECKS}, {CASES})
explain = OPERATOR.explain


def run(*arguments, **named):
    """Takes and returns what the reference does: ({signature})."""
    return OPERATOR.call(arguments, named)


def test_export():
    SELF_TEST.test()
'''
MAIN = 'if __name__ == "__main__":\n    raise SystemExit(SELF_TEST.main())\n'


@contextlib.contextmanager
def problem_file(archive: Archive, problem: str) -> Iterator[Path]:
    """Where the file has gone, the archive's copy serves. That lacks the modules that lay beside it."""
    if (path := archive.problem_path(problem)).exists():
        yield path
        return
    latest = max(archive.contests(problem), key=lambda contest: (contest.current, contest.opened))
    with tempfile.TemporaryDirectory() as folder:
        (copy := Path(folder, path.name)).write_text(archive.shelf(latest).setting()[0], encoding="utf-8")
        try:
            yield copy
        except InputError as error:
            cause = str(error).replace(str(copy), "the archive's copy")
            raise InputError(f"{path} is gone; {cause}. Put it back, or pass --bare") from error


def survey_of(problem: Path) -> Survey:
    with contextlib.closing(Nursery()) as nursery, nursery.spawn(Birth(service="surveyor:Surveyor")) as worker:
        survey: Survey = worker.call("survey", Survey, path=problem.absolute())
        return survey


def _support(wanted: dict[str, list[str]]) -> str:
    """These names, by their modules, with all that they use."""
    given = {
        path.stem: re.sub(r"(?m)^from warpsmith[\w.]*\.", "from ", read_source(path))
        for pattern in SUPPORT
        for path in PACKAGE.glob(pattern)
    }
    imports = "".join(f"from {module} import {', '.join(names)}\n" for module, names in wanted.items())
    return Bundle(Path("support.py"), imports, given).write(name for names in wanted.values() for name in names)


def _quoted(value: str | list[str] | None) -> str:
    return "None" if value is None else json.dumps(value, ensure_ascii=False)


def _rows(lines: list[str]) -> str:
    return "".join(f"{' ' * 12}{line}\n" for line in lines)


def may_poll(source: str) -> bool:
    return bool(LOOP.search(source) and FRESH_READ.search(source))


def _case(example: Example) -> str:
    fields = [_quoted(example.label), example.arguments, *["derived=True"] * example.derived]
    return _rows(["Case(", *(f"    {field}," for field in fields), "),"])


def _device(post: Post, survey: Survey) -> str:
    lines = [f"Device({_quoted(post.architecture)}, ["]
    for at, example in enumerate(example for example in survey.examples if example.timed):
        winner = post.winners[at] if at < len(post.winners) else post.champion
        time_us = [f"{case.time_us:.2f}" for case in winner.result.measurements[at : at + 1]] if winner else []
        fields = [_quoted(example.label), entry_of(winner.id) if winner else "None", *time_us]
        fields += ["atomics=True"] if winner and ATOMICS.search(winner.candidate.source) else []
        fields += [f"processors={post.processors}"] if winner and may_poll(winner.candidate.source) else []
        lines.append(f"    Winner({', '.join(fields)}),")
    lines.append(f"], name={_quoted(post.contest.device or None)}, audited_with={_quoted(post.audited_with)}),")
    return _rows(lines)


def _native_problem(path: Path, namespace: Namespace) -> tuple[str, dict[str, str]]:
    bundle = Bundle(path, read_source(path))
    entries = [name for name in ("reference", "make_inputs", "CASES", "CHECKS") if bundle.resolve(bundle.main, name)]
    source, names = namespace.admit(bundle.write(entries), "_of_problem")
    return source, {"CHECKS": "[]"} | {name: names[name] for name in entries}


def _model_problem(path: Path, namespace: Namespace, survey: Survey, model: ModelFacts) -> tuple[str, dict[str, str]]:
    examples = sorted(survey.examples, key=lambda example: not example.timed)
    known = "".join(f"        ({example.shapes}, {example.parameters}),\n" for example in examples)
    source = (
        f"{exporting.model_as_function(path, namespace)}\n\n"
        f"MODELS = Models(\n    define_model,\n    known=[\n{known}    ],\n    weights={_quoted(model.weights)},\n"
        f"    rebound={_quoted(model.rebound)},\n    dtype={model.dtype},\n    evaluating={model.evaluating},\n)\n"
    )
    lists = {
        name: f"[{', '.join(example.parameters for example in examples if example.timed == timed)}]"
        for name, timed in (("CASES", True), ("CHECKS", False))
    }
    return source, lists | {"reference": "MODELS.reference", "make_inputs": "MODELS.make_inputs"}


def assemble(lineup: Lineup, path: Path, survey: Survey, *, model_new: bool) -> str:
    """All but the header. `path` is the problem's file."""
    if model_new and survey.model and (rebound := survey.model.rebound):
        raise InputError(f"ModelNew cannot follow what `forward` assigns to {rebound[0]}; update it with copy_")
    appendix = [exporting.model_new(path, guarded=True)] if model_new else []
    wanted = {
        "signatures": ["Strided"],
        "comparing": ["Problem"],
        "dispatching": ["Case", "Device", "Dispatcher", "Winner"],
    }
    wanted |= {"operating": ["Operator"], "testing": ["SelfTest"]} | ({"modelling": ["Models"]} if survey.model else {})
    wanted |= {"likeness": ["Likeness"]} if model_new else {}
    namespace = Namespace([*OWN_NAMES, "define_model"])
    support, _ = namespace.admit(_support(wanted), "_of_support")
    sections = {f"Kernel {id}": guarded_kernel(namespace, id, source) for id, source in lineup.kernels.items()}
    sections["Run-time support, the same in every export"] = support
    sections["The problem"], names = (
        _model_problem(path, namespace, survey, survey.model) if survey.model else _native_problem(path, namespace)
    )
    facts = survey.model_dump(include={"updated", "spent", "rtol", "atol", "allow_tf32"})
    stem = re.sub("^(?![A-Za-z])", "op_", re.sub("[^A-Za-z0-9]", "_", lineup.chosen.candidate.problem))
    entry = ENTRY.format(
        name=f"{stem}_{digest(*sections.values())[:6]}",
        problem=", ".join([names.pop("reference"), *(f"{name}={value}" for name, value in facts.items() if value)]),
        cases="".join(map(_case, survey.examples)),
        devices="".join(_device(post, survey) for post in lineup.posts),
        names=_quoted(survey.names),
        types=_quoted(survey.types),
        returns=survey.returns,
        signature=", ".join(survey.names),
        **names,
    )
    sections["What serves which call"] = "\n\n".join([entry, *appendix, MAIN])
    futures = "".join(f"{line}\n" for line in sorted(namespace.futures))
    module = futures + "".join(f"\n{comment([f'==== {title} ===='])}\n{body}\n" for title, body in sections.items())
    return module.strip() + "\n"
