"""TLX's operations, by name: they serve both of its distributions, whose builtins are never called."""

from warpsmith.simulator.tlx import allocation, copies, dots, ptx_helpers, rendezvous, work_stealing  # noqa: F401
from warpsmith.simulator.tlx.registry import christen, name_of, operation
from warpsmith.simulator.tlx.tasks import TaskBody, finish, specialize

__all__ = ["TaskBody", "christen", "finish", "name_of", "operation", "specialize"]
