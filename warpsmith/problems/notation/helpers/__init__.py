"""Functions that are pasted into the generated files, which therefore do not depend on Warpsmith.

Every name has an underscore, which keeps it apart from the names of the user's tensors and indices.
"""
