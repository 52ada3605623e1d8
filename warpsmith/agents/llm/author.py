"""The agent that has a writer edit kernels, as a LangGraph graph:

diagnose (once a parent has resisted edits) -> edit, cross or port -> evaluate -> repair -> evaluate ...
"""

import random
import threading
from collections import defaultdict, deque
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypedDict

from langgraph.graph import END, START, StateGraph

from warpsmith.agents.base import Lab
from warpsmith.agents.llm import replies, tasks
from warpsmith.agents.llm.tasks import Task
from warpsmith.agents.llm.writers import PromptTooLong, Unavailable, Writer
from warpsmith.errors import InputError
from warpsmith.graphs import run_privately
from warpsmith.records import Exchange

MOST_REPAIRS = 2
EDITS_BEFORE_DIAGNOSIS = 3
MOST_OUTAGES, MOST_BARREN_ATTEMPTS = 3, 6  # in a row
MOST_BYTES_PER_TOKEN = 8


class State(TypedDict):
    lab: Lab
    task: Task | None
    exchange: Exchange | None
    repairs: int
    fruitful: bool


class Author:
    candidates_per_attempt = 2  # an edit and its repair

    def __init__(self, writer: Writer, most_at_once: int, warn: Callable[[str], None]) -> None:
        self.name, self.writer, self.most_at_once, self.warn = writer.name, writer, most_at_once, warn
        self.chance = random.Random()
        self._lock = threading.Lock()
        self._edits = defaultdict[str, int](int)  # by family
        self._hypotheses = defaultdict[str, deque[str]](deque)
        self._outages = self._barren = 0
        self._answered = self._brief = self._retired = False

        graph = StateGraph(State)
        graph.add_node("diagnose", self._diagnose)
        for role in ("edit", "cross", "port", "repair"):
            graph.add_node(role, self._write)
            graph.add_edge(role, "evaluate")
        graph.add_node("evaluate", self._evaluate)
        for node in (START, "diagnose", "evaluate"):
            graph.add_conditional_edges(node, lambda state: state["task"].role if state["task"] else END)
        self._graph = graph.compile()

    def attempt(self, lab: Lab) -> bool:
        if self._retired or not (task := self._next_task(lab)):
            return False
        state = State(lab=lab, task=task, exchange=None, repairs=0, fruitful=False)
        outages = self._outages
        try:
            fruitful = run_privately(self._graph, state, most_steps=4 * (MOST_REPAIRS + 2))["fruitful"]
        except Unavailable as error:
            if self._outages == outages or not self._answered:  # calls that fail side by side are one outage
                self._outages += 1
            if not self._answered and (error.lasting or self._outages >= MOST_OUTAGES):
                raise InputError(str(error)) from None
            if self._outages >= MOST_OUTAGES:
                self._retire(str(error))
            else:
                self.warn(f"{self.name} will be asked again: {error}")
            return True
        self._barren = 0 if fruitful else self._barren + 1
        if self._barren >= MOST_BARREN_ATTEMPTS:
            self._retire(f"its last {MOST_BARREN_ATTEMPTS} attempts gave no kernel that could be tried")
        return True

    def _retire(self, why: str) -> None:
        with self._lock:
            if not self._retired:
                self._retired = True
                self.warn(f"the run goes on without {self.name}: {why}")

    def _next_task(self, lab: Lab) -> Task | None:
        with self._lock:
            if not (task := tasks.choose(lab.shelf, self.chance)) or task.role != "edit":
                return task
            family = task.parent.candidate.family
            if self._hypotheses[family]:
                return replace(task, hypothesis=self._hypotheses[family].popleft())
            self._edits[family] += 1
            return replace(task, role="diagnose") if self._edits[family] > EDITS_BEFORE_DIAGNOSIS else task

    def _ask(self, lab: Lab, task: Task) -> Exchange:
        brief = self._brief
        prompt = task.prompt(lab.shelf, brief=brief)
        try:
            reply = self.writer.write(prompt)
        except PromptTooLong as error:
            if brief:
                raise Unavailable(str(error), lasting=True) from None
            self._brief = True
            return self._ask(lab, task)
        self._answered, self._outages = True, 0
        if 0 < reply.usage.input_tokens < len(str(prompt)) / MOST_BYTES_PER_TOKEN and not self._brief:
            self._brief = True
            self.warn(f"{self.name} read only {reply.usage.input_tokens} tokens of a prompt, so it now gets brief ones")
        lab.charge(sum(reply.usage))
        facts = {"reply": reply.text, "cost": reply.cost, "fault": reply.fault, **reply.usage._asdict()}
        exchange = task.exchange(self.name, prompt).model_copy(update=facts)
        return exchange.model_copy(update={"id": lab.shelf.log(exchange)})

    def _diagnose(self, state: State) -> dict[str, Any]:
        task = state["task"]
        assert task
        try:
            first, *others = replies.hypotheses(self._ask(state["lab"], task).reply or "") or [""]
        except replies.Unusable:
            first, others = "", []
        with self._lock:
            self._hypotheses[task.parent.candidate.family] += others[:4]
        return {"task": replace(task, role="edit", hypothesis=first)}

    def _write(self, state: State) -> dict[str, Any]:
        assert state["task"]
        return {"exchange": self._ask(state["lab"], state["task"])}

    def _evaluate(self, state: State) -> dict[str, Any]:
        assert state["task"] and state["exchange"]
        entry, repair = tasks.settle(state["lab"], state["task"], state["exchange"])
        again = repair and state["repairs"] < MOST_REPAIRS and state["lab"].reserve()
        return {
            "task": repair if again else None,
            "repairs": state["repairs"] + 1,
            "fruitful": state["fruitful"] or bool(entry),
        }
