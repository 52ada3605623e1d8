"""PyTorch modules and functions as problems, in KernelBench's format, and seeds for them from Inductor.

Only workers may import these modules, `sizes` apart, as they import torch.
"""
