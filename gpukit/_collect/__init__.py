"""NVML and the host's counters to log files. It imports only the standard library, pynvml and psutil."""

from typing import Any

# Keyed by the columns of its table. None is unknown.
Row = dict[str, Any]
Tables = dict[str, list[Row]]

FILE_VERSION = 1
SHORTEST_INTERVAL_S = 0.2  # the driver refuses activity readings that lie less than 0.1 s apart
