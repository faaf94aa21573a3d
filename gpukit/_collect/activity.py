"""GPM, on Hopper and later: activity and traffic, as means over the time between two readings."""

from typing import Any

import pynvml

from gpukit._collect import Row
from gpukit._collect.nvml import Driver

ACTIVITY = {
    "engine_active_pct": pynvml.NVML_GPM_METRIC_GRAPHICS_UTIL,
    "sm_active_pct": pynvml.NVML_GPM_METRIC_SM_UTIL,
    "sm_occupancy_pct": pynvml.NVML_GPM_METRIC_SM_OCCUPANCY,
    "tensor_active_pct": pynvml.NVML_GPM_METRIC_ANY_TENSOR_UTIL,
    "dram_active_pct": pynvml.NVML_GPM_METRIC_DRAM_BW_UTIL,
}
TRAFFIC = {
    "pcie_tx_mib_s": pynvml.NVML_GPM_METRIC_PCIE_TX_PER_SEC,
    "pcie_rx_mib_s": pynvml.NVML_GPM_METRIC_PCIE_RX_PER_SEC,
    "nvlink_tx_mib_s": pynvml.NVML_GPM_METRIC_NVLINK_TOTAL_TX_PER_SEC,
    "nvlink_rx_mib_s": pynvml.NVML_GPM_METRIC_NVLINK_TOTAL_RX_PER_SEC,
}


class Gpm:
    """Keeps one card's readings, which the driver allocates, from one sample to the next."""

    def __init__(self) -> None:
        self._earlier: dict[int | None, Any] = {}
        self._current: dict[int | None, Any] = {}

    def read(self, driver: Driver, card: Any, metrics: dict[str, int], instance: int | None = None) -> Row:
        support = driver.ask("GpmQueryDeviceSupport", card)
        if not (support and support.isSupportedDevice and (reading := driver.ask("GpmSampleAlloc"))):
            return {}
        filled = None
        try:
            if instance is None:
                filled = driver.ask("GpmSampleGet", card, reading)
            else:
                filled = driver.ask("GpmMigSampleGet", card, instance, reading)
        finally:
            if not filled:
                pynvml.nvmlGpmSampleFree(reading)
        if not filled:
            return {}
        self._current[instance] = reading
        earlier = self._earlier.get(instance)
        return _between(driver, earlier, reading, metrics) if earlier else {}

    def advance(self) -> None:
        """Ends a sample. An instance that was not read in it is forgotten."""
        for reading in self._earlier.values():
            pynvml.nvmlGpmSampleFree(reading)
        self._earlier, self._current = self._current, {}


def _between(driver: Driver, earlier: Any, later: Any, metrics: dict[str, int]) -> Row:
    request = pynvml.c_nvmlGpmMetricsGet_t(pynvml.NVML_GPM_METRICS_GET_VERSION, len(metrics), earlier, later)
    slots = dict(zip(metrics, request.metrics, strict=False))
    for name, slot in slots.items():
        slot.metricId = metrics[name]
    if driver.ask("GpmMetricsGet", request) is None:
        return {}
    return {name: slot.value for name, slot in slots.items() if slot.nvmlReturn == pynvml.NVML_SUCCESS}
