"""The base of the modes that watch or replace PyTorch's operators."""

from torch.utils._python_dispatch import TorchDispatchMode


class Interceptor(TorchDispatchMode):
    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Otherwise its first operator imports Dynamo, which takes seconds."""
        return False
