"""Changes a kernel's structure without a language model."""

from warpsmith.agents.rewriters.agent import Rewriter

__all__ = ["Rewriter"]
