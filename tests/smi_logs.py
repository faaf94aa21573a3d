"""Made-up nvidia-smi logs."""

from datetime import datetime, timedelta

HEADER = "timestamp, index, utilization.gpu [%], memory.used [MiB], memory.total [MiB]\n"
START = datetime(2026, 3, 2)


def smi_rows(first, last, gpus=2, salt=0):
    """Ticks `first` to `last`, less the last, ten seconds apart."""
    return "".join(
        f"{START + timedelta(seconds=10 * tick):%Y/%m/%d %H:%M:%S}.{gpu:03d}, {gpu}, "
        f"{(tick * 7 + gpu + salt) % 101} %, {tick % 900 + 100} MiB, 81920 MiB\n"
        for tick in range(first, last)
        for gpu in range(gpus)
    )


def smi_log(first, last, **keywords):
    return HEADER + smi_rows(first, last, **keywords)


def samples(fleet, columns="ts, host, gpu, util_pct, mem_used_mib, mem_total_mib"):
    return fleet.sql(f"select {columns} from gpu_samples order by all").rows()


def total(fleet, table="gpu_samples"):
    return fleet.sql(f"select count(*) from {table}").item()
