"""Warpsmith evolves GPU kernels."""
