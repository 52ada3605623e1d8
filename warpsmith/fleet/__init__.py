"""The devices of a run, on this machine or on a Ray cluster, and who gets which candidate."""
