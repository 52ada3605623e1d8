"""What the rewrites share: reading a kernel file, and editing it."""
