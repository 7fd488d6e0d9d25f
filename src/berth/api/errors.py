"""The exception for errors that the user can correct."""


class InputError(Exception):
    """Invalid input or usage. The message names the cause and can be shown to the user unchanged."""
