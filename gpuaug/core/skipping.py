"""Now in core/errors.py."""

from gpuaug.core.errors import OnError, Skipper, check_on_error

check = check_on_error

__all__ = ["OnError", "Skipper", "check_on_error"]
