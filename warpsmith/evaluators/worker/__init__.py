"""The code of worker processes. Only this side imports torch, and only it runs a candidate."""
