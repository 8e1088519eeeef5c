class Error(Exception):
    """A failed vidx call. `code` is the status name, such as "bad_input" or "corrupt"."""

    def __init__(self, message: str, code: str = "bad_input") -> None:
        super().__init__(message)
        self.code = code


class Notice(UserWarning):
    """A non-fatal warning: a skipped input, an unfinished merge, or an extra `verify` error."""
