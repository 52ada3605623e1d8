import asyncio
import itertools
import os
import shlex
import sys

import pytest
from endpoint import Endpoint, completion, failure
from samples import KERNEL, command, edit, write_problem
from zoo import AUTOTUNE, SILU

import warpsmith
from warpsmith.archive import Archive

pytestmark = pytest.mark.usefixtures("quick_start")
SIGMOID = "x * tl.sigmoid(x)"


class Notes(warpsmith.Listener):
    def __init__(self):
        self.warnings = []

    def warn(self, message):
        self.warnings.append(message)


@pytest.fixture
def seed(home):
    return write_problem(home / "silu")


def with_model(seed, endpoint, **settings):
    usual = {"model": ["m"], "base_url": endpoint.url, "agents": [], "concurrency": 1, "candidates": 2}
    return warpsmith.evolve(seed, **usual | settings)


def exchanges():
    with Archive(warpsmith.api.Settings().archive) as archive:
        return [exchange for _, exchange in archive.exchanges("1 ORDER BY id")]


def test_continues_and_shows_no_times_without_a_gpu(seed):
    assert warpsmith.evolve(seed, candidates=2, agents=["tuner"]).new_candidates == 2
    again = warpsmith.evolve(seed, candidates=5, agents=["tuner"])
    assert (again.new_candidates, again.best, again.ended) == (1, None, "the agents have nothing left to try")
    rows = warpsmith.leaderboard()
    assert [row["agent"] for row in rows] == ["seed", "tuner", "tuner", "tuner"]
    assert {(row["verdict"], row["time_us"], row["speedup"]) for row in rows} == {("correct", None, None)}


def test_works_inside_an_event_loop(seed):
    async def notebook_cell():
        return warpsmith.evolve(seed, candidates=1)

    assert asyncio.run(notebook_cell()).new_candidates == 1


def test_a_variant_with_the_same_binary_and_launch_is_not_run_again(seed):
    seed.write_text(KERNEL.replace("# tune", "#") + "UNUSED = 1  # tune: 1, 2\n")
    first = warpsmith.evolve(seed, candidates=1, agents=["tuner"])
    assert first.latest.result.twin == first.seed.id


def test_repairs_from_the_evaluators_message(seed):
    replies = edit(SIGMOID, "x / (1 + tl.exp(x))", "a plain division"), edit("exp(x)", "exp(-x)")
    with Endpoint(*map(completion, replies)) as endpoint:
        run = with_model(seed, endpoint, price=["1/10"])
    assert run.verdicts == {"correct": 2, "wrong": 1}
    assert (run.tokens, run.cost) == (6100, pytest.approx(0.007))
    first, second = endpoint.prompts()
    assert "of the allowed error" in second
    assert "1500" not in first  # a shape that is only checked
    assert endpoint.requests[0]["messages"][0] == endpoint.requests[1]["messages"][0]
    shown = warpsmith.show(run.latest.id)
    assert [(step.agent, step.note) for step in shown.lineage[1:]] == [("llm:m", "a plain division")] * 2
    assert [(said.role, said.reply) for said in shown.exchanges] == [("repair", replies[1])]


@pytest.mark.parametrize(
    ("bad", "told"),
    [
        (completion(edit("no such line", "x")), "does not match"),
        (completion(edit(SIGMOID, "x * (")), "syntax error"),
        (completion(edit(SIGMOID, "x"), "length"), "token limit"),
        (completion(None), "empty"),
    ],
)
def test_an_unusable_reply_is_fed_back(seed, bad, told):
    good = completion(f"```python\n{KERNEL.replace(SIGMOID, 'tl.sigmoid(x) * x')}```")
    with Endpoint(bad, good) as endpoint:
        assert with_model(seed, endpoint, candidates=1).verdicts == {"correct": 2}
    assert told in endpoint.prompts()[1]


def test_a_useless_model_is_dropped_and_the_tuner_goes_on(seed):
    with Endpoint(completion("Hypothesis: think harder")) as endpoint:
        run = with_model(seed, endpoint, agents=["tuner"], candidates=9, listener=(notes := Notes()))
    assert run.new_candidates == 3
    assert "goes on without llm:m" in notes.warnings[0]
    roles = [said.role for said in exchanges()]
    assert roles.count("diagnose") == 3
    assert "test this hypothesis: think harder" in endpoint.prompts()[roles.index("diagnose") + 1]


@pytest.mark.parametrize("first", [failure(400, "too many tokens for the context"), completion("?", usage=(64, 1))])
def test_a_small_context_gets_brief_prompts(seed, first):
    with Endpoint(first, completion(edit(SIGMOID, "tl.sigmoid(x) * x"))) as endpoint:
        assert with_model(seed, endpoint, candidates=1).verdicts == {"correct": 2}
    assert len(endpoint.prompts()[1]) < len(endpoint.prompts()[0]) / 2


def test_several_models_share_a_run(seed):
    numbers = itertools.count()
    with Endpoint(lambda _: completion(f"{KERNEL}EDIT = {next(numbers)}")) as endpoint:
        with_model(seed, endpoint, model=["a", "b"], candidates=4)
    assert {row["agent"] for row in warpsmith.leaderboard()} == {"seed", "llm:a", "llm:b"}


def test_a_cap_ends_the_spending(seed):
    with Endpoint(completion("no", usage=(3000, 500))) as endpoint:
        run = with_model(seed, endpoint, max_tokens=10_500)
    assert run.tokens == 3500 * len(endpoint.requests) == 7000
    assert run.ended.endswith("under the cap on tokens or cost")


def test_an_endpoint_that_refuses_is_bad_input(seed):
    with (
        Endpoint(failure(404, "no such model")) as endpoint,
        pytest.raises(warpsmith.InputError, match="no such model"),
    ):
        with_model(seed, endpoint)
    with pytest.raises(warpsmith.InputError, match=f"{endpoint.url}/ cannot be reached"):
        with_model(seed, endpoint)
    assert len(warpsmith.leaderboard()) == 1


def test_nothing_leaves_unless_a_model_is_named(seed, home):
    with Endpoint(completion("no")) as endpoint:
        variables = {"OPENAI_API_KEY": "sk-0123456789", "OPENAI_BASE_URL": endpoint.url, "LANGSMITH_TRACING": "true"}
        variables |= {"LANGSMITH_ENDPOINT": endpoint.url, "LANGSMITH_API_KEY": "key"}
        assert command("evolve", seed, "--candidates", 1, env=os.environ | variables).returncode == 0
        assert endpoint.requests == []
        assert command("evolve", seed, "--candidates", 1, "--model", "m", env=os.environ | variables).returncode == 0
    assert {request["model"] for request in endpoint.requests} == {"m"}
    assert b"sk-0123456789" not in (home / "warpsmith.db").read_bytes()


def test_a_command_as_the_author(seed):
    program = f"import sys; assert 'tl.sigmoid' in sys.stdin.read(); print({edit(SIGMOID, 'tl.sigmoid(x) * x')!r})"
    run = warpsmith.evolve(seed, agent_command=shlex.join([sys.executable, "-c", program]), agents=[], candidates=1)
    assert (run.latest.candidate.agent, run.latest.result.verdict) == ("command", "correct")


def test_ask_and_tell(seed):
    asked = warpsmith.ask(seed)
    assert KERNEL in asked.prompt
    with pytest.raises(warpsmith.InputError, match="does not match"):
        warpsmith.tell(edit("no such line", "x"))
    assert "no such line" in warpsmith.ask().prompt
    wrong = warpsmith.tell(edit(SIGMOID, "x * tl.sigmoid(-x)"))
    assert wrong.result.verdict == "wrong"
    assert wrong.result.reason in warpsmith.ask(parent=wrong.id).prompt
    assert warpsmith.tell(edit("(-x)", "(x + 0)")).result.verdict == "correct"

    deferred = warpsmith.tell(KERNEL + "WHOLE_FILE = True\n", ticket=asked.id, defer=True)
    assert deferred.candidate.parent == asked.parent
    assert deferred.id not in [row["id"] for row in warpsmith.leaderboard()]
    warpsmith.evolve(seed, candidates=0)
    assert deferred.id in [row["id"] for row in warpsmith.leaderboard()]


def test_warns_of_a_problem_that_tests_nothing(seed):
    problem = seed.with_name("problem.py")
    problem.write_text(problem.read_text().replace("torch.nn.functional.silu(x)", "x * 0"))
    with pytest.raises(warpsmith.SeedRejected, match="wrong"):
        warpsmith.evolve(seed, listener=(notes := Notes()))
    assert [warning.split(" passes")[0] for warning in notes.warnings] == [
        "a kernel that returns zeros",
        "a kernel that ignores its input",
    ]


@pytest.mark.skipif(not os.environ.get("SMALL_MODEL_URL"), reason="SMALL_MODEL_URL names no real server")
def test_a_real_server(seed):
    url = os.environ["SMALL_MODEL_URL"]
    run = warpsmith.evolve(seed, model=["smol"], base_url=url, reply_tokens=4, max_tokens=9000, candidates=3)
    assert run.new_candidates == 3
    assert 0 < run.tokens == sum(said.input_tokens + said.output_tokens for said in exchanges()) <= 9000
    assert all(said.reply and said.output_tokens <= 4 for said in exchanges())


def test_a_seed_can_skip_its_autotuner(seed):
    seed.write_text(SILU.replace(*AUTOTUNE))
    run = warpsmith.evolve(seed, candidates=0, autotune=False)
    assert "@pinned(num_warps=NUM_WARPS" in run.seed.candidate.source
    assert (run.seed.result.verdict, run.seed.result.autotuned) == ("correct", {})
