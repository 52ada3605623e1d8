"""Bounds on what users, models and candidates hand in. Each lies well above real use."""

SOURCE_BYTES = 1 << 20
NESTING_LEVELS = 200  # of a syntax tree; those who walk one recurse
REPLY_BYTES = 4 << 20
CAPTURED_OUTPUT_BYTES = 16 << 20
REASON_CHARACTERS = 4000
MESSAGE_BYTES = 64 << 20
SCRATCH_FILE_BYTES = 256 << 20
STEPS_PER_CALL = 4096
UPLOAD_BYTES = 4 << 20
READ_BACK_BYTES = 4096
