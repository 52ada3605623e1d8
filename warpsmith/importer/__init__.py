"""Takes in users' own work: kernel files as they ship, PyTorch models, and KernelBench's files."""
