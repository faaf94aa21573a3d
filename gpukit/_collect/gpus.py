"""The host's cards, their MIG instances and their processes, as rows read through NVML."""

from collections import defaultdict
from typing import Any

import pynvml

from gpukit._collect import Row, Tables
from gpukit._collect.host import describe
from gpukit._errors import GpukitError

_MIB = 1 << 20
_ALL_LINKS = 0xFFFFFFFF
_PCIE = {"pcie_tx_mib_s": pynvml.NVML_PCIE_UTIL_TX_BYTES, "pcie_rx_mib_s": pynvml.NVML_PCIE_UTIL_RX_BYTES}
_NVLINK = {
    "nvlink_tx_mib_s": pynvml.NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_TX,
    "nvlink_rx_mib_s": pynvml.NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_RX,
}
# From GPM, on Hopper and later: means over the time between two readings.
_ACTIVITY = {
    "engine_active_pct": pynvml.NVML_GPM_METRIC_GRAPHICS_UTIL,
    "sm_active_pct": pynvml.NVML_GPM_METRIC_SM_UTIL,
    "sm_occupancy_pct": pynvml.NVML_GPM_METRIC_SM_OCCUPANCY,
    "tensor_active_pct": pynvml.NVML_GPM_METRIC_ANY_TENSOR_UTIL,
    "dram_active_pct": pynvml.NVML_GPM_METRIC_DRAM_BW_UTIL,
}
_TRAFFIC = {
    "pcie_tx_mib_s": pynvml.NVML_GPM_METRIC_PCIE_TX_PER_SEC,
    "pcie_rx_mib_s": pynvml.NVML_GPM_METRIC_PCIE_RX_PER_SEC,
    "nvlink_tx_mib_s": pynvml.NVML_GPM_METRIC_NVLINK_TOTAL_TX_PER_SEC,
    "nvlink_rx_mib_s": pynvml.NVML_GPM_METRIC_NVLINK_TOTAL_RX_PER_SEC,
}
_ADVICE = {
    pynvml.NVML_ERROR_LIBRARY_NOT_FOUND: "Run this on a machine with an NVIDIA GPU and its driver.",
    pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH: "The driver was upgraded while loaded; reboot the machine.",
}
# These end a card's sample. After a timeout, each further call would stall as long.
_FATAL = (pynvml.NVML_ERROR_GPU_IS_LOST, pynvml.NVML_ERROR_RESET_REQUIRED, pynvml.NVML_ERROR_TIMEOUT)
# What stands in for a call that the driver, or the bindings, are too old to have.
_OLDER = {
    "DeviceGetTemperatureV": "DeviceGetTemperature",
    "DeviceGetCurrentClocksEventReasons": "DeviceGetCurrentClocksThrottleReasons",
    "DeviceGetComputeRunningProcesses_v3": "DeviceGetComputeRunningProcesses_v2",
}


class Gpus:
    def __init__(self, by_uuid: bool = False) -> None:
        try:
            pynvml.nvmlInit()
        except pynvml.NVMLError as error:
            advice = _ADVICE.get(error.value, "Check that nvidia-smi works here.")
            raise GpukitError(f"No working NVIDIA driver was found ({error}). {advice}") from None
        self._cards = [_Card(index, by_uuid) for index in range(_Driver().ask("DeviceGetCount") or 0)]
        if not self._cards:
            self.close()
            raise GpukitError("The NVIDIA driver shows no GPU. In a job or a container, ask for GPUs.")

    def read(self, elapsed_s: float) -> Tables:
        readings = [card.read(elapsed_s) for card in self._cards]
        tables = ("gpu_samples", "gpu_processes", "gpu_events")
        return {table: [row for reading in readings for row in reading.get(table, ())] for table in tables}

    def driver_version(self) -> str | None:
        return _Driver().ask("SystemGetDriverVersion")

    def close(self) -> None:
        for card in self._cards:
            card.gpm.advance()
        _Driver().ask("Shutdown")


class _Card:
    def __init__(self, index: int, by_uuid: bool) -> None:
        self._index, self._by_uuid = index, by_uuid
        self._driver = _Driver()
        self._ask, self.gpm = self._driver.ask, _Gpm(self._driver)
        self._uuid: str | None = None
        self._nvlink_kib: dict[str, int] = {}
        self._processes_seen_at = 0  # by the driver's clock, which need not be Unix time

    @property
    def _name(self) -> str:
        return self._uuid if self._by_uuid and self._uuid else str(self._index)

    def read(self, elapsed_s: float) -> Tables:
        self._driver.faults.clear()
        try:
            tables = self._tables(pynvml.nvmlDeviceGetHandleByIndex(self._index), elapsed_s)
        except pynvml.NVMLError as error:
            self._nvlink_kib = {}
            # A card that has fallen off the bus often gives only "Unknown Error".
            passing = error.value in (pynvml.NVML_ERROR_NO_PERMISSION, pynvml.NVML_ERROR_TIMEOUT)
            return self._event("error" if passing else "lost", str(error))
        finally:
            self.gpm.advance()
        faults = "; ".join(dict.fromkeys(self._driver.faults))
        return tables | self._event("error", faults) if faults else tables

    def _event(self, kind: str, detail: str) -> Tables:
        return {"gpu_events": [{"gpu": self._name, "kind": kind, "detail": detail}]}

    def _tables(self, card: Any, elapsed_s: float) -> Tables:
        self._uuid = self._ask("DeviceGetUUID", card) or self._uuid
        device = {"gpu": self._name, "gpu_uuid": self._uuid}
        model = {"gpu_model": self._ask("DeviceGetName", card)}
        instances = self._instances(card)
        # A split card's activity is its instances', and would count twice.
        means = self.gpm.read(card, _TRAFFIC if instances else _ACTIVITY | _TRAFFIC)
        measures = self._gauges(card) | self._memory(card) | self._traffic(card, means, elapsed_s) | means
        samples = [device | model | measures]
        processes = [] if instances else self._processes(device, [card], self._sm_by_pid(card))
        for number, handles in instances.items():
            part = device | {"gpu": f"{self._name}/{number}"}
            size = {"gpu_share": self._share(card, handles[0])} | self._memory(handles[0])
            samples.append(part | model | size | self.gpm.read(card, _ACTIVITY, number))
            processes += self._processes(part, handles, {})
        return {"gpu_samples": samples, "gpu_processes": processes}

    def _gauges(self, card: Any) -> Row:
        rates = self._ask("DeviceGetUtilizationRates", card)
        return {
            "util_pct": rates and rates.gpu,
            "mem_io_pct": rates and rates.memory,
            "power_w": _over(self._ask("DeviceGetPowerUsage", card), 1000),
            "power_limit_w": _over(self._ask("DeviceGetEnforcedPowerLimit", card), 1000),
            "energy_j": _over(self._ask("DeviceGetTotalEnergyConsumption", card), 1000),
            "temp_c": self._ask("DeviceGetTemperatureV", card, pynvml.NVML_TEMPERATURE_GPU),
            "sm_clock_mhz": self._ask("DeviceGetClockInfo", card, pynvml.NVML_CLOCK_SM),
            "throttle_reasons": self._ask("DeviceGetCurrentClocksEventReasons", card),
        }

    def _memory(self, device: Any) -> Row:
        # Version 1 counts what the driver reserves as used.
        memory = self._ask("DeviceGetMemoryInfo", device, pynvml.nvmlMemory_v2)
        return {"mem_used_mib": memory.used / _MIB, "mem_total_mib": memory.total / _MIB} if memory else {}

    def _traffic(self, card: Any, means: Row, elapsed_s: float) -> Row:
        """What GPM did not give. Each PCIe call takes 20 ms, which is also all that it measures."""
        rates = {
            name: _over(self._ask("DeviceGetPcieThroughput", card, counter), 1024)
            for name, counter in _PCIE.items()
            if name not in means
        }
        earlier, self._nvlink_kib = self._nvlink_kib, {}
        if _NVLINK.keys() - means.keys():
            fields = self._ask("DeviceGetFieldValues", card, [(id_, _ALL_LINKS) for id_ in _NVLINK.values()])
            for name, field in zip(_NVLINK, fields or (), strict=False):
                if field.nvmlReturn == pynvml.NVML_SUCCESS:
                    self._nvlink_kib[name] = field.value.ullVal
        return rates | {
            name: (kib - earlier[name]) / 1024 / elapsed_s
            for name, kib in self._nvlink_kib.items()
            if name in earlier and kib >= earlier[name]
        }

    def _instances(self, card: Any) -> dict[int, list[Any]]:
        """Each GPU instance, with a handle for each compute instance. They go stale, so none is kept."""
        mode = self._ask("DeviceGetMigMode", card)
        if not mode or mode[0] != pynvml.NVML_DEVICE_MIG_ENABLE:
            return {}
        instances = defaultdict(list)
        for place in range(self._ask("DeviceGetMaxMigDeviceCount", card) or 0):
            handle = self._ask("DeviceGetMigDeviceHandleByIndex", card, place)
            if handle and (number := self._ask("DeviceGetGpuInstanceId", handle)) is not None:
                instances[number].append(handle)
        return instances

    def _share(self, card: Any, instance: Any) -> float | None:
        attributes = self._ask("DeviceGetAttributes", instance)
        slices = self._ask("DeviceGetMaxMigDeviceCount", card)
        return attributes.gpuInstanceSliceCount / slices if attributes and slices else None

    def _processes(self, device: Row, handles: list[Any], sm_by_pid: dict[int, float]) -> list[Row]:
        held = {
            process.pid: _over(process.usedGpuMemory, _MIB)
            for handle in handles
            for process in self._ask("DeviceGetComputeRunningProcesses_v3", handle) or ()
        }
        return [
            device | {"pid": pid, "sm_pct": sm_by_pid.get(pid), "mem_used_mib": mib} | describe(pid)
            for pid, mib in held.items()
        ]

    def _sm_by_pid(self, card: Any) -> dict[int, float]:
        readings = defaultdict(list)
        for reading in self._ask("DeviceGetProcessUtilization", card, self._processes_seen_at) or ():
            readings[reading.pid].append(reading.smUtil)
            self._processes_seen_at = max(self._processes_seen_at, reading.timeStamp)
        return {pid: sum(values) / len(values) for pid, values in readings.items()}


def _over(value: int | None, divisor: int) -> float | None:
    return None if value is None else value / divisor


class _Driver:
    """Asks about one card. `faults` gathers the errors that lose only one field."""

    def __init__(self) -> None:
        self.faults: list[str] = []

    def ask(self, name: str, *args: Any) -> Any:
        """The answer of `nvml<name>`, or None where the card, the driver or this user cannot have it."""
        try:
            return getattr(pynvml, f"nvml{name}")(*args)
        except (AttributeError, pynvml.NVMLError_FunctionNotFound):
            if name == "DeviceGetMemoryInfo" and len(args) > 1:  # its older form takes no version
                return self.ask(name, args[0])
            return self.ask(_OLDER[name], *args) if name in _OLDER else None
        except pynvml.NVMLError as error:
            if args and error.value in _FATAL:
                raise
            if error.value == pynvml.NVML_ERROR_UNKNOWN:
                self.faults.append(f"{error} from nvml{name}")
            return None


class _Gpm:
    """Keeps one card's readings, which the driver allocates, from one sample to the next."""

    def __init__(self, driver: _Driver) -> None:
        self._ask = driver.ask
        self._earlier: dict[int | None, Any] = {}
        self._current: dict[int | None, Any] = {}
        self._unfilled: list[Any] = []

    def read(self, card: Any, metrics: dict[str, int], instance: int | None = None) -> Row:
        support = self._ask("GpmQueryDeviceSupport", card)
        if not (support and support.isSupportedDevice and (reading := self._ask("GpmSampleAlloc"))):
            return {}
        self._unfilled.append(reading)
        call = ("GpmSampleGet", card) if instance is None else ("GpmMigSampleGet", card, instance)
        if not self._ask(*call, reading):
            return {}
        self._current[instance] = self._unfilled.pop()
        return self._between(self._earlier[instance], reading, metrics) if instance in self._earlier else {}

    def _between(self, earlier: Any, later: Any, metrics: dict[str, int]) -> Row:
        version = pynvml.NVML_GPM_METRICS_GET_VERSION
        request = pynvml.c_nvmlGpmMetricsGet_t(version, len(metrics), earlier, later)
        slots = dict(zip(metrics, request.metrics, strict=False))
        for name, slot in slots.items():
            slot.metricId = metrics[name]
        if self._ask("GpmMetricsGet", request) is None:
            return {}
        return {name: slot.value for name, slot in slots.items() if slot.nvmlReturn == pynvml.NVML_SUCCESS}

    def advance(self) -> None:
        """Ends a sample. An instance that was not read in it is forgotten."""
        for reading in (*self._earlier.values(), *self._unfilled):
            pynvml.nvmlGpmSampleFree(reading)
        self._earlier, self._current, self._unfilled = self._current, {}, []
