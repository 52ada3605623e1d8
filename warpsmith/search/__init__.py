"""The loop that spends a budget on agents."""
