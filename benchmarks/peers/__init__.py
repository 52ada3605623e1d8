"""Warpsmith beside its peers. `python benchmarks/peers --help` tells how to run it."""

import time

_began = time.monotonic()


def age():
    """The seconds since a side began, which is before it imports torch or Warpsmith."""
    return time.monotonic() - _began
