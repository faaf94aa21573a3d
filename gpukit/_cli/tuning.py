"""Settings for a process that does one heavy job and ends."""

import atexit
import ctypes
import gc
import os
import sys

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from malloc.h


def tune_process() -> None:
    """Reuse freed memory: faulting it in again for each block or replay takes a fifth of the time.

    This changes the whole process, so only commands do it, before Polars and NumPy are imported.
    """
    # The garbage collector would scan every imported module again and again, and once more at the end.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    # For Polars' allocator. A parent process that uses Polars has set this too, and the last value wins.
    inherited = os.environ.get("_RJEM_MALLOC_CONF")
    os.environ["_RJEM_MALLOC_CONF"] = ",".join(filter(None, (inherited, "dirty_decay_ms:10000")))
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # its threads would only spin
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        mallopt(_M_TRIM_THRESHOLD, 128 << 20)
