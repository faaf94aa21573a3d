"""Settings for a whole process, which a command may choose and a library may not."""

import ctypes
import os
import sys

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def tune_for_ingest() -> None:
    """Reuse freed memory: faulting it in again for each block takes a fifth of the time.

    Call it before Polars and NumPy are imported.
    """
    # For Polars' allocator. A parent process that uses Polars has set this too, and the last value wins.
    inherited = os.environ.get("_RJEM_MALLOC_CONF")
    os.environ["_RJEM_MALLOC_CONF"] = ",".join(filter(None, (inherited, "dirty_decay_ms:10000")))
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # its threads would only spin
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        mallopt(_M_TRIM_THRESHOLD, 128 << 20)
