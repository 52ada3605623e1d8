"""Compiling, checking and timing candidates."""
