"""The errors that a user can act on. Each message names the cause."""


class FilterError(Exception):
    """The base of them all."""


class UsageError(FilterError):
    """Wrong settings, options or input."""


class BusyError(FilterError):
    """The worker can't take this now. Another one may, or this one later."""


class StateError(FilterError):
    """The state folder or the journal can't be used as it is."""
