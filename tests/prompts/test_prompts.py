import random
import typing

import pytest
from samples import KERNEL, PROBLEM, candidate, open_shelf, timed

from warpsmith import evidence, prompts, targets
from warpsmith.agents.llm import tasks
from warpsmith.prompts.toolchain import tlx_operations
from warpsmith.records import Result, Role, Verdict


@pytest.fixture
def shelf(tmp_path):
    _, shelf = open_shelf(tmp_path)
    shelf.record(seed := candidate(), timed(1.0, programs=8), crowned=True)
    shelf.record(candidate(KERNEL + "A = 1\n", seed, "llm:m", "wider {{ loads }}"), timed(0.5))
    shelf.record(
        candidate(KERNEL + "A = 2\n", seed, "llm:m", "no mask"), Result(verdict=Verdict.CRASH, reason="far out")
    )
    return shelf


def test_all_roles_share_their_first_part(shelf):
    parent, other = map(shelf.entry, shelf.elites())
    made = [tasks.Task(role, parent, other).prompt(shelf) for role in typing.get_args(Role)]
    assert len({prompt.stable for prompt in made}) == 1
    assert len({prompt.request for prompt in made}) == len(made)


def test_holds_the_evidence_its_notes_and_what_was_tried(shelf):
    text = str(tasks.choose(shelf, random.Random(0), "edit", shelf.champion()).prompt(shelf))
    for part in (
        "Bottleneck: too few programs",
        "Filling the device",
        "wider {{ loads }} -> speed-up 0.500x",
        "no mask -> crash: far out",
    ):
        assert part in text


@pytest.mark.parametrize("allowed", [[], ["mm"]])
def test_advises_on_library_calls_where_they_are_allowed(shelf, allowed):
    problem = f"{PROBLEM}\nALLOWED_OPS = {allowed}\n"
    request = prompts.render("edit", problem, targets.find("sm_90"), shelf.champion()).request
    assert ("Simplify the algebra" in request, "tf32x3" in request) == (bool(allowed), bool(allowed))


@pytest.mark.parametrize(("kib", "advised"), [(2, False), (40, True)])
def test_advises_on_long_code(shelf, kib, advised):
    parent = shelf.champion().model_copy(update={"result": timed(1.0, code_bytes=kib << 10)})
    request = prompts.render("edit", PROBLEM, targets.find("sm_90"), parent).request
    assert f"{kib}.0 KiB of code" in request
    assert ("Code size" in request) == advised


def test_every_bottleneck_has_notes():
    assert set(prompts.NOTES) == set(typing.get_args(evidence.Bottleneck))


def test_hides_the_checked_shapes():
    assert "1500" not in prompts.without_checks(PROBLEM + "CHECKS += [{'size': 1500}]")


def test_lists_only_operations_that_the_target_can_compile():
    hopper, blackwell = ("\n".join(tlx_operations(targets.find(name))) for name in ("sm_90", "sm_100"))
    assert "tlx.async_dot(A, B" in hopper
    assert not [name for name in ("remote_view", "bulk", "async_store", "prefetch_tensor") if name in hopper]
    assert "tcgen05_commit" not in hopper
    assert "tcgen05_commit" in blackwell
    assert tlx_operations(targets.find("sm_80")) == []
