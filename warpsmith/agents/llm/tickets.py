"""`ask` and `tell`: the exchange with a model, with a person or any other program in its place."""

import random
from dataclasses import replace

from warpsmith.agents.llm import replies, tasks
from warpsmith.agents.llm.tasks import Task
from warpsmith.archive import Shelf
from warpsmith.errors import InputError
from warpsmith.records import Exchange, Role

AUTHOR = "tell"


def task_of(shelf: Shelf, exchange: Exchange) -> Task:
    parent = shelf.known(exchange.parent)
    other = shelf.known(exchange.other_parent) if exchange.other_parent else None
    aim = parent.candidate.note if parent.result.verdict.rejected else ""
    return Task("edit", parent, other, hypothesis=aim, draft=exchange.draft)


def repair_of(shelf: Shelf, exchange: Exchange) -> Task | None:
    """What a reply needs, if it gave no kernel or a rejected one."""
    if exchange.fault:
        task = task_of(shelf, exchange)
        try:
            replies.kernel(exchange.reply or "", task.source)
        except replies.Unusable as fault:
            task = replace(task, draft=fault.source or task.draft)
        return replace(task, role="repair", failure=exchange.fault)
    entry = shelf.known(exchange.candidate) if exchange.candidate else None
    return tasks.choose(shelf, random.Random(), parent=entry) if entry and entry.result.verdict.rejected else None


def issue(shelf: Shelf, role: Role | None, parent: str | None, *, brief: bool) -> Exchange:
    """A failed reply is followed by its repair, and a failed repair by a new task."""
    latest = shelf.latest_answered(AUTHOR)
    follow_up = latest and not parent and (role == "repair" or (not role and latest.role != "repair"))
    task = repair_of(shelf, latest) if latest and follow_up else None
    task = task or tasks.choose(shelf, random.Random(), role, shelf.known(parent) if parent else None)
    if not task:
        raise InputError(f"the problem {shelf.problem} has no working kernel to improve")
    if role and role != task.role:
        raise InputError(f"there is nothing to {role} for {shelf.problem}; the next task is to {task.role}")
    exchange = task.exchange(AUTHOR, task.prompt(shelf, brief=brief))
    return exchange.model_copy(update={"id": shelf.log(exchange)})
