import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from samples import candidate, open_shelf, timed

from warpsmith.agents.llm.author import Author
from warpsmith.agents.llm.writers import Reply, Unavailable
from warpsmith.errors import InputError
from warpsmith.search.manual import Desk


class Failing:
    """Answers until it is given a barrier, at which its calls then fail together."""

    name, barrier = "llm:m", None

    def write(self, prompt):
        if self.barrier:
            self.barrier.wait()
            raise Unavailable("it is down")
        return Reply("no kernel")


@pytest.fixture
def desk(home):
    _, shelf = open_shelf(home)
    shelf.record(candidate(), timed(1.0), crowned=True)
    return Desk(shelf, None)


def test_calls_that_fail_side_by_side_are_one_outage(desk):
    author = Author(writer := Failing(), 4, (warnings := []).append)
    author.attempt(desk)
    writer.barrier = threading.Barrier(4)
    for last in ("llm:m will be asked again", "llm:m will be asked again", "the run goes on without llm:m"):
        with ThreadPoolExecutor(4) as pool:
            assert all(pool.map(author.attempt, [desk] * 4))
        assert warnings[-1] == f"{last}: it is down"
    assert not author.attempt(desk)


def test_a_variable_that_langgraph_refuses_is_named(desk, monkeypatch):
    monkeypatch.setenv("LANGCHAIN_TRACING", "true")
    with pytest.raises(InputError, match="LANGCHAIN_TRACING"):
        Author(Failing(), 1, print).attempt(desk)
