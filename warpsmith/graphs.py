"""Runs LangGraph graphs so that their state, which holds kernels, never leaves this machine."""

from typing import Any

import langsmith
from langchain_core.runnables.config import var_child_runnable_config
from langchain_core.utils.env import env_var_is_set

from warpsmith.errors import InputError

RETIRED_VARIABLES = ("LANGCHAIN_TRACING", "LANGCHAIN_HANDLER")


def run_privately(graph: Any, state: Any, most_steps: int) -> Any:
    """LangSmith's variables in the environment would otherwise turn on uploads, as would a calling graph."""
    for name in filter(env_var_is_set, RETIRED_VARIABLES):
        raise InputError(f"LangGraph runs with {name} set only if it may upload traces; unset that variable")
    outer = var_child_runnable_config.set(None)
    try:
        with langsmith.tracing_context(enabled=False):
            return graph.invoke(state, {"recursion_limit": most_steps, "callbacks": []})
    finally:
        var_child_runnable_config.reset(outer)
