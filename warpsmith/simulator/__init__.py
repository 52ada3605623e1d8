"""Runs Triton and TLX kernels on the CPU, and explains their deadlocks, races and crashes."""

from warpsmith.simulator.faults import Fault
from warpsmith.simulator.launcher import intercept, launch

__all__ = ["Fault", "intercept", "launch"]
