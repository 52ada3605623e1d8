"""What to ask for next, and what becomes of the reply. Models in the loop, `ask` and `tell` all share this."""

import random
from dataclasses import dataclass, replace

from warpsmith import prompts
from warpsmith.agents.base import Lab
from warpsmith.agents.llm import replies
from warpsmith.archive import Shelf
from warpsmith.problems.files import language
from warpsmith.prompts.toolchain import tlx_operations
from warpsmith.records import Entry, Exchange, Role

HISTORY = 12
CROSS_CHANCE, PORT_CHANCE = 0.15, 0.25


@dataclass(frozen=True)
class Task:
    role: Role
    parent: Entry
    other: Entry | None = None
    hypothesis: str = ""
    failure: str = ""  # for a repair, or the port of a kernel that fails here
    draft: str | None = None  # a faulty kernel that no candidate holds

    @property
    def source(self) -> str:
        """The text that the reply edits."""
        return self.draft or self.parent.candidate.source

    def prompt(self, shelf: Shelf, *, brief: bool = False) -> prompts.Prompt:
        return prompts.render(
            self.role,
            *shelf.setting(),
            self.parent,
            brief=brief,
            other=self.other,
            hypothesis=self.hypothesis,
            source=self.source,
            applied=bool(self.draft) or self.parent.result.verdict.rejected,
            history=[] if brief else [outcome(entry, shelf) for entry in reversed(shelf.edits(HISTORY))],
            failure=self.failure,
        )

    def exchange(self, author: str, prompt: prompts.Prompt) -> Exchange:
        other = self.other.id if self.other else None
        return Exchange(
            role=self.role,
            author=author,
            parent=self.parent.id,
            other_parent=other,
            prompt=str(prompt),
            draft=self.draft,
        )


def outcome(entry: Entry, shelf: Shelf) -> str:
    """How an edit went, at the best of its tuning."""
    what = entry.candidate.note or entry.candidate.agent
    if entry.result.verdict.rejected:
        return f"{what} -> {entry.result.verdict}: " + entry.result.reason.partition("\n")[0][:160]
    speedup = (shelf.best_of(entry.candidate.family) or entry).result.speedup
    return f"{what} -> " + (f"speed-up {speedup.value:.3f}x" if speedup else "not timed yet")


def choose(shelf: Shelf, chance: random.Random, role: Role | None = None, parent: Entry | None = None) -> Task | None:
    elites = [entry for id in shelf.parents(chance)[:4] if (entry := shelf.entry(id))]
    if (
        role in (None, "port")
        and not parent
        and (stranded := shelf.stranded())
        and (role or not elites or chance.random() < PORT_CHANCE)
    ):
        return Task("port", stranded, failure=stranded.result.reason)
    if not (parent := parent or next(iter(elites), None)):
        return None
    if parent.result.verdict.rejected:
        return Task("repair", parent, hypothesis=parent.candidate.note, failure=verdict_of(parent))
    other = next((entry for entry in elites if entry.candidate.family != parent.candidate.family), None)
    source = parent.candidate.source
    portable = language(source) == "triton" and "tl.dot(" in source and tlx_operations(shelf.setting()[1])
    if role == "port" or (not role and portable and chance.random() < PORT_CHANCE):
        return Task("port", parent)
    if other and (role == "cross" or (not role and chance.random() < CROSS_CHANCE)):
        return Task("cross", parent, other)
    return Task("edit", parent)


def verdict_of(entry: Entry) -> str:
    return f"{entry.result.verdict}: {entry.result.reason}"


def settle(lab: Lab, task: Task, exchange: Exchange) -> tuple[Entry | None, Task | None]:
    """Makes a candidate of a logged reply. Gives it with its result, and the repair that it needs, if any."""
    try:
        if exchange.fault:
            raise replies.Unusable(exchange.fault)
        said = replies.hypotheses(exchange.reply or "")
        task = replace(task, hypothesis=task.hypothesis or next(iter(said), ""))
        source = replies.kernel(exchange.reply or "", task.source)
        lab.shelf.log(exchange.model_copy(update={"candidate": lab.shelf.id_for(source)}))
        if not (entry := lab.trial(source, task.parent, exchange.author, task.hypothesis, task.other)):
            raise replies.Unusable("that very kernel has been tried before")
    except replies.Unusable as fault:
        lab.shelf.log(exchange.model_copy(update={"fault": str(fault)}))
        return None, replace(task, role="repair", failure=str(fault), draft=fault.source or task.draft)
    if entry.result.verdict.rejected:
        return entry, Task("repair", entry, hypothesis=task.hypothesis, failure=verdict_of(entry))
    return entry, None
