"""The code that every export gets a copy of. It needs only torch and Triton, and Warpsmith reads it as text.

It has no dataclasses: those fail under a kernel's `from __future__ import annotations` if the file is loaded by path.
"""
