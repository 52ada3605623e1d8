"""Agents whose edits come from a language model, a program or a person."""
