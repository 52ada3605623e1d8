"""The two failures that are no verdict on a kernel."""


class InputError(Exception):
    """The user's input cannot be used. The message names the cause in one line."""


class HostError(Exception):
    """This machine failed at something that no candidate is to blame for."""
