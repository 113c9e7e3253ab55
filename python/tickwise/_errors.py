class Error(Exception):
    """What Tickwise raises. The message is one line that names the cause."""

    __module__ = "tickwise"

    status: str = "UNKNOWN"
    """Such as "INVALID_ARGUMENT"."""
    code: str = ""
    """A stable name to match, such as "context_length_exceeded". May be empty."""
    field: str = ""
    """The argument at fault, such as "top_p". May be empty."""
    index: int | None = None
    """Which prompt, conversation or text of a list it is about."""


class InvalidArgumentError(Error, ValueError):
    """The model, an option or a request is at fault."""

    __module__ = "tickwise"


class DeadlineExceededError(Error, TimeoutError):
    """A request's `timeout` has passed."""

    __module__ = "tickwise"


class ResourceExhaustedError(Error):
    """There is not enough memory."""

    __module__ = "tickwise"


class UnavailableError(Error):
    """The LLM is closed, or something that it needs cannot be reached."""

    __module__ = "tickwise"


# python/native.cpp reads this too.
BY_STATUS: dict[str, type[Error]] = {
    "INVALID_ARGUMENT": InvalidArgumentError,
    "DEADLINE_EXCEEDED": DeadlineExceededError,
    "RESOURCE_EXHAUSTED": ResourceExhaustedError,
    "UNAVAILABLE": UnavailableError,
}


def error_of(message: str, status: str, code: str = "", field: str = "") -> Error:
    error = BY_STATUS.get(status, Error)(message)
    error.status, error.code, error.field = status, code, field
    return error
