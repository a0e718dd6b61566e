"""The errors that a user can act on. Each message names the cause."""


class FilterError(Exception):
    """The base of them all."""


class UsageError(FilterError):
    """Wrong settings, options or input."""


class StateError(FilterError):
    """The state folder or the journal can't be used as it is."""
