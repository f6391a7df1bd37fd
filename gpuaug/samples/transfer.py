"""Now in core/native/transfer.py."""

from gpuaug.core.native.transfer import TRANSFER, measure, transfer

__all__ = ["TRANSFER", "measure", "transfer"]
