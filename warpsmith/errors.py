"""The failures that reach the user. Each has a message that names its cause."""


class InputError(Exception):
    """The user's input cannot be used."""


class HostError(Exception):
    """This machine failed at something that no candidate is to blame for."""


class SeedRejected(InputError):
    """The seed is itself faulty, so there is nothing to evolve."""
