"""The errors that users see as a message, without a traceback."""


class DepthwallError(Exception):
    """An error that the user can fix. The message names its cause and location."""


class OperationError(DepthwallError):
    """An operation raised, or returned something outside its substrate's domain."""
