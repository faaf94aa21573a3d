"""The host's cards, their MIG instances and their processes, as rows."""

from collections import defaultdict
from typing import Any

import pynvml

from gpukit._collect import Row, Tables, nvml
from gpukit._collect.activity import ACTIVITY, TRAFFIC, Gpm
from gpukit._collect.owners import describe

_MIB = 1 << 20
_ALL_LINKS = 0xFFFFFFFF
_PCIE = {"pcie_tx_mib_s": pynvml.NVML_PCIE_UTIL_TX_BYTES, "pcie_rx_mib_s": pynvml.NVML_PCIE_UTIL_RX_BYTES}
_NVLINK = {
    "nvlink_tx_mib_s": pynvml.NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_TX,
    "nvlink_rx_mib_s": pynvml.NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_RX,
}


class Gpus:
    def __init__(self, by_uuid: bool = False) -> None:
        self._cards = [_Card(index, by_uuid) for index in range(nvml.start())]

    def read(self, elapsed_s: float) -> Tables:
        readings = [card.read(elapsed_s) for card in self._cards]
        return {
            table: [row for reading in readings for row in reading.get(table, ())]
            for table in ("gpu_samples", "gpu_processes", "gpu_events")
        }

    def close(self) -> None:
        for card in self._cards:
            card.gpm.advance()
        nvml.stop()


class _Card:
    def __init__(self, index: int, by_uuid: bool) -> None:
        self.gpm = Gpm()
        self._index, self._by_uuid = index, by_uuid
        self._driver = nvml.Driver()
        self._ask = self._driver.ask
        self._uuid: str | None = None
        self._nvlink_kib: dict[str, int] = {}
        self._processes_seen_at = 0  # by the driver's clock, which need not be Unix time

    @property
    def _name(self) -> str:
        return self._uuid if self._by_uuid and self._uuid else str(self._index)

    def read(self, elapsed_s: float) -> Tables:
        self._driver.faults.clear()
        try:
            tables = self._tables(self._driver.handle(self._index), elapsed_s)
        except nvml.CardError as error:
            self._nvlink_kib = {}
            return {"gpu_events": [{"gpu": self._name, "kind": error.kind, "detail": str(error)}]}
        finally:
            self.gpm.advance()
        if faults := "; ".join(dict.fromkeys(self._driver.faults)):
            tables["gpu_events"] = [{"gpu": self._name, "kind": "error", "detail": faults}]
        return tables

    def _tables(self, card: Any, elapsed_s: float) -> Tables:
        self._uuid = self._ask("DeviceGetUUID", card) or self._uuid
        device = {"gpu": self._name, "gpu_uuid": self._uuid}
        model = {"gpu_model": self._ask("DeviceGetName", card)}
        instances = self._instances(card)
        # A split card's activity is its instances', and would count twice.
        means = self.gpm.read(self._driver, card, TRAFFIC if instances else ACTIVITY | TRAFFIC)
        measures = self._gauges(card) | self._memory(card) | self._traffic(card, means, elapsed_s) | means
        samples = [device | model | measures]
        processes = [] if instances else self._processes(device, [card], self._sm_by_pid(card))
        for number, handles in instances.items():
            part = device | {"gpu": f"{self._name}/{number}"}
            size = {"gpu_share": self._share(card, handles[0])} | self._memory(handles[0])
            samples.append(part | model | size | self.gpm.read(self._driver, card, ACTIVITY, number))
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
