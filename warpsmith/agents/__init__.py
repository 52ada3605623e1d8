"""Agents propose sources. They never run one, and never give a verdict."""
