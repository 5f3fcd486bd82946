"""The failures that reach a user as a plain message."""


class StreamraschError(Exception):
    """Something outside the input went wrong. The command line exits with 1."""


class InputError(StreamraschError, ValueError):
    """Wrong usage or input. The command line exits with 2."""


class Rejected(InputError):
    """One event is unusable. `reason` comes from a short fixed list, so that it can label a count."""

    def __init__(self, reason: str, detail: str) -> None:
        super().__init__(reason, detail)
        self.reason = reason
        self.detail = detail

    def __str__(self) -> str:
        return self.detail


class NotFound(StreamraschError, KeyError):
    """An item or worker that was asked for is not in the state."""

    __str__ = Exception.__str__  # KeyError would put the message in quotes


def quote(value: object) -> str:
    """A user's value for a message, cut short: it may be megabytes long or deeply nested."""
    if isinstance(value, list | tuple | dict):
        return f"a {'map' if isinstance(value, dict) else 'list'}"
    text = repr(value[:61] if isinstance(value, str | bytes) else value)
    return text if len(text) <= 60 else text[:57] + "..."
