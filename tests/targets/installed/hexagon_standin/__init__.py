"""Stands in for Hexagon-MLIR: a Triton back end with the interface of its driver, and a device that only adds."""
