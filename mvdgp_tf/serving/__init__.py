"""The server behind `mvdgp serve`: an export, answered through MLServer in the Open Inference protocol."""

MAX_REQUEST_BYTES = 16 * 2**20
MAX_ROWS = 10_000
"""Per request. Bytes alone do not bound the work, since a narrow input can stand for wide ones that are left out."""
