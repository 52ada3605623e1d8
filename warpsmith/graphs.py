"""Runs LangGraph graphs so that their state, which holds kernels, never leaves this machine."""

from typing import Any

import langsmith
from langchain_core.runnables.config import var_child_runnable_config


def run_privately(graph: Any, state: Any, most_steps: int) -> Any:
    """LangSmith's variables in the environment would otherwise turn on uploads, as would a calling graph."""
    outer = var_child_runnable_config.set(None)
    try:
        with langsmith.tracing_context(enabled=False):
            return graph.invoke(state, {"recursion_limit": most_steps, "callbacks": []})
    finally:
        var_child_runnable_config.reset(outer)
