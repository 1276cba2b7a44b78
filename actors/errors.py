"""Every error a caller can meet. Each has a stable `code`."""


class TradeonceError(Exception):
    code = "error"


class InvalidInput(TradeonceError, ValueError):
    """A malformed intent, limit or setting. Nothing was recorded or sent."""

    code = "invalid_input"


class Unsupported(InvalidInput):
    """The venue cannot do what the intent asks. Nothing was recorded or sent."""

    code = "unsupported"


class KeyConflict(TradeonceError):
    """The key already names a decision with other terms."""

    code = "key_conflict"


class UnknownKey(TradeonceError, LookupError):
    code = "unknown_key"


class Overloaded(TradeonceError):
    """The order could not leave in time. Nothing was recorded, so the same key may be submitted later."""

    code = "overloaded"


class Refused(TradeonceError):
    """A replacement or an operator's action would be unsafe as things stand. Nothing changed."""

    code = "refused"


class NotRunning(TradeonceError):
    code = "not_running"


class JournalError(TradeonceError):
    """The journal cannot be opened or written."""

    code = "journal_error"


class JournalInUse(JournalError):
    """Another runtime is, or has become, the journal's writer."""

    code = "journal_in_use"


class VenueError(TradeonceError):
    """A read from the broker failed. It is no evidence about any order."""

    code = "venue_unavailable"


class LoginNeeded(VenueError):
    """The broker refused the credentials."""

    code = "login_needed"
