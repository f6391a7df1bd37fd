"""Now in core/native/transfer.py."""

from gpuaug.core.native.transfer import (
    HEADER_BYTES,
    UNCHECKED,
    expected_signatures,
    signature,
    signature_at,
)

__all__ = ["HEADER_BYTES", "UNCHECKED", "expected_signatures", "signature", "signature_at"]
