"""Calls into the driver, and what each kind of failure means."""

from typing import Any

import pynvml

from gpukit._errors import GpukitError

_ADVICE = {
    pynvml.NVML_ERROR_LIBRARY_NOT_FOUND: "Run this on a machine with an NVIDIA GPU and its driver.",
    pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH: "The driver was upgraded while loaded; reboot the machine.",
}
_LOST = (pynvml.NVML_ERROR_GPU_IS_LOST, pynvml.NVML_ERROR_RESET_REQUIRED)
# What stands in for a call that the driver, or the bindings, are too old to have.
_OLDER = {
    "DeviceGetTemperatureV": "DeviceGetTemperature",
    "DeviceGetCurrentClocksEventReasons": "DeviceGetCurrentClocksThrottleReasons",
    "DeviceGetComputeRunningProcesses_v3": "DeviceGetComputeRunningProcesses_v2",
}


class CardError(Exception):
    """A card that cannot be read this time. `kind` is as in gpu_events."""

    def __init__(self, kind: str, cause: Exception) -> None:
        super().__init__(str(cause))
        self.kind = kind


def start() -> int:
    """Loads the driver, and counts its cards. `stop` must follow."""
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError as error:
        advice = _ADVICE.get(error.value, "Check that nvidia-smi works here.")
        raise GpukitError(f"No working NVIDIA driver was found ({error}). {advice}") from None
    if not (count := Driver().ask("DeviceGetCount")):
        stop()
        raise GpukitError("The NVIDIA driver shows no GPU. In a job or a container, ask for GPUs.")
    return count


def stop() -> None:
    Driver().ask("Shutdown")


class Driver:
    """Asks about one card. `faults` gathers the errors that cost only one field."""

    def __init__(self) -> None:
        self.faults: list[str] = []

    def handle(self, index: int) -> Any:
        try:
            return pynvml.nvmlDeviceGetHandleByIndex(index)
        except pynvml.NVMLError as error:
            # A card that has fallen off the bus often gives only "Unknown Error".
            passing = error.value in (pynvml.NVML_ERROR_NO_PERMISSION, pynvml.NVML_ERROR_TIMEOUT)
            raise CardError("error" if passing else "lost", error) from None

    def ask(self, name: str, *args: Any) -> Any:
        """The answer of `nvml<name>`, or None where the card, the driver or this user cannot have it."""
        try:
            return _call(name, *args)
        except pynvml.NVMLError as error:
            if args and error.value in _LOST:
                raise CardError("lost", error) from None
            if args and error.value == pynvml.NVML_ERROR_TIMEOUT:  # each further call would stall as long
                raise CardError("error", error) from None
            if error.value == pynvml.NVML_ERROR_UNKNOWN:
                self.faults.append(f"{error} from nvml{name}")
            return None


def _call(name: str, *args: Any) -> Any:
    try:
        if not hasattr(pynvml, f"nvml{name}"):
            raise pynvml.NVMLError(pynvml.NVML_ERROR_FUNCTION_NOT_FOUND)
        return getattr(pynvml, f"nvml{name}")(*args)
    except pynvml.NVMLError as error:
        if error.value != pynvml.NVML_ERROR_FUNCTION_NOT_FOUND:
            raise
        if name in _OLDER:
            return _call(_OLDER[name], *args)
        if name == "DeviceGetMemoryInfo":  # its older form has the same name, and no version
            return pynvml.nvmlDeviceGetMemoryInfo(args[0])
        raise
