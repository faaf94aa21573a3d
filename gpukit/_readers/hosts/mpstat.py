"""`mpstat`, which prints its tables as sar does."""

from gpukit import _recipes
from gpukit._readers.format import Format
from gpukit._readers.hosts.sar import read
from gpukit._readers.log import Log


def detect(log: Log) -> bool:
    # sar -u ALL has the same columns, with %steal before %irq.
    return log.has(r"\sCPU\s.*%iowait\s+%irq\s")


FORMAT = Format("mpstat", "Hosts", "Each CPU from mpstat", _recipes.CPUS, detect, read, resumable=True)
