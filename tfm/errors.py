"""The one exception that stands for a user's mistake."""


class UserError(ValueError):
    """A mistake in a file, flag or argument. The message is one line: the cause, then the remedy."""


def first_line(error: BaseException) -> str:
    """Of a library's error, for use in ours."""
    return str(error).strip().partition("\n")[0][:300]
