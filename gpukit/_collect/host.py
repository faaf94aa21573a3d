"""The host's CPUs, disks and network links as rates, and the job or pod that a process belongs to."""

import re
from collections.abc import Callable
from pathlib import Path

import psutil

from gpukit._collect import Row, Tables

Counters = dict[str, dict[str, float]]  # by device, then by counter

SYS = Path("/sys/class")
_NO_DISK = re.compile(r"(loop|z?ram|sr|fd)\d")
# A Kubernetes node has one of these for each pod, and they repeat the traffic of the real links.
_NO_LINK = re.compile(r"lo$|veth|cali|lxc|cilium|cni|docker|br-|flannel|tunl|virbr|vxlan")
_CPU_STATES = {
    "user_pct": ("user", "nice"),  # guests are in these already
    "system_pct": ("system", "irq", "softirq"),
    "iowait_pct": ("iowait",),
    "steal_pct": ("steal",),
    "idle_pct": ("idle",),
}
# cgroup v1: /slurm/uid_1000/job_42/step_0; v2: /system.slice/slurmstepd.scope/job_42/step_0/user/task_0
_JOB_GROUP = re.compile(r"slurm.*/job_(\d+)(?:/|$)", re.MULTILINE)
# From Slurm 26.05 on, that folder is named by SLUID. The job's id is still in the title of its slurmstepd.
_SLUID_GROUP = re.compile(r"slurmstepd\.scope/(s[0-9A-Za-z]{13})(?:/|$)", re.MULTILINE)
_STEP_TITLE = re.compile(r"^slurmstepd: \[(\d+)\.")
_MAX_ANCESTORS = 64
# cgroupfs: /kubepods/burstable/pod<UID>/; systemd: /kubepods-burstable-pod<UID with underscores>.slice/
_POD_GROUP = re.compile(r"[/-]pod([0-9a-f]{8}(?:[-_][0-9a-f]{4}){3}[-_][0-9a-f]{12})")
_JOB_VARIABLE = re.compile(r"(?:^|\0)SLURM_JOB_?ID=(\d+)(?:\0|$)")


class Host:
    def __init__(self) -> None:
        self._earlier: dict[Callable[[], Counters], Counters] = {}

    def read(self, elapsed_s: float) -> Tables:
        disks, links = (_not_reset(self._growth(counters)) for counters in (_disks, _links))
        return {
            "cpu_samples": _cpu_rows(self._growth(_cpus)),
            "disk_samples": [_disk_row(name, growth, elapsed_s) for name, growth in disks.items()],
            "net_samples": [_link_row(name, growth, elapsed_s) for name, growth in links.items()],
        }

    def _growth(self, counters: Callable[[], Counters]) -> Counters:
        earlier = self._earlier.get(counters, {})
        try:
            self._earlier[counters] = counters()
        except (OSError, NotImplementedError):  # some containers hide these files
            self._earlier[counters] = {}
        return {
            device: {name: count - earlier[device][name] for name, count in counts.items()}
            for device, counts in self._earlier[counters].items()
            if device in earlier
        }


def _not_reset(growth: Counters) -> Counters:
    return {device: counts for device, counts in growth.items() if min(counts.values()) >= 0}


def _cpus() -> Counters:
    cores = enumerate(psutil.cpu_times(percpu=True))
    return {"all": psutil.cpu_times()._asdict()} | {str(number): core._asdict() for number, core in cores}


def _cpu_rows(growth: Counters) -> list[Row]:
    """All the cores together, and the busiest one, which is how a single-threaded data loader shows."""
    rows: dict[str, Row] = {}
    for cpu, counted in growth.items():
        # iowait can run backwards.
        seconds = {name: max(sum(counted[one] for one in states), 0) for name, states in _CPU_STATES.items()}
        if total := sum(seconds.values()):
            shares = {name: 100 * value / total for name, value in seconds.items()}
            rows[cpu] = {"cpu": cpu, **shares, "cpu_count": len(growth) - 1}
    whole = rows.pop("all", None)
    busiest = min(rows.values(), key=lambda row: row["idle_pct"] + row["iowait_pct"], default=None)
    return [row for row in (whole, busiest) if row]


def _disks() -> Counters:
    return {
        name: disk._asdict()
        for name, disk in psutil.disk_io_counters(perdisk=True, nowrap=False).items()
        if not _NO_DISK.match(name) and not (SYS / "block" / name / "partition").exists()
    }


def _disk_row(name: str, growth: dict[str, float], elapsed_s: float) -> Row:
    requests, waited_ms = (growth[f"read_{what}"] + growth[f"write_{what}"] for what in ("count", "time"))
    return {
        "device": name,
        "read_kib_s": growth["read_bytes"] / 1024 / elapsed_s,
        "write_kib_s": growth["write_bytes"] / 1024 / elapsed_s,
        "await_ms": waited_ms / requests if requests else None,
        "queue_length": waited_ms / 1000 / elapsed_s,
        "util_pct": min(growth["busy_time"] / 10 / elapsed_s, 100),
    }


def _links() -> Counters:
    links: Counters = {
        name: {"rx": link.bytes_recv, "tx": link.bytes_sent}
        for name, link in psutil.net_io_counters(pernic=True, nowrap=False).items()
        if not _NO_LINK.match(name) and (link.bytes_recv or link.bytes_sent)
    }
    # RDMA, which carries NCCL's traffic, bypasses the counters above. Its own count words of four bytes.
    for port in SYS.glob("infiniband/*/ports/*"):
        rx, tx = (_number(port / "counters" / f"port_{way}_data") for way in ("rcv", "xmit"))
        if rx and tx:
            links[f"{port.parents[1].name}:{port.name}"] = {"rx": 4 * rx, "tx": 4 * tx}
    return links


def _link_row(name: str, growth: dict[str, float], elapsed_s: float) -> Row:
    adapter, _, port = name.partition(":")
    gbit_s = _number(SYS / "infiniband" / adapter / "ports" / port / "rate")
    bit_s = 1e9 * gbit_s or 1e6 * _number(SYS / "net" / name / "speed")
    return {
        "interface": name,
        "rx_kib_s": growth["rx"] / 1024 / elapsed_s,
        "tx_kib_s": growth["tx"] / 1024 / elapsed_s,
        "util_pct": 100 * 8 * max(growth.values()) / elapsed_s / bit_s if bit_s else None,
    }


def _number(path: Path) -> float:
    """The number that a file starts with; 0 if none, as with a link whose speed is -1."""
    found = re.match(r"\d+(\.\d+)?", read_or_empty(path))
    return float(found[0]) if found else 0


def describe(pid: int, proc: Path = Path("/proc")) -> Row:
    """Anyone may read a process's cgroups; its environment, only its user and root."""
    folder = proc / str(pid)
    groups = read_or_empty(folder / "cgroup")
    job = _JOB_GROUP.search(groups) or _JOB_VARIABLE.search(read_or_empty(folder / "environ"))
    if not job and (sluid := _SLUID_GROUP.search(groups)):
        job = _step_above(folder) or sluid
    pod = _POD_GROUP.search(groups)
    return {
        "command": read_or_empty(folder / "comm").strip() or None,  # never the arguments, which may be secret
        "job_id": job and job[1],
        "pod_uid": pod and pod[1].replace("_", "-"),
    }


def _step_above(folder: Path) -> re.Match[str] | None:
    for _ in range(_MAX_ANCESTORS):
        if not (parent := re.search(r"^PPid:\s*(\d+)", read_or_empty(folder / "status"), re.MULTILINE)):
            break
        folder = folder.with_name(parent[1])
        if step := _STEP_TITLE.match(read_or_empty(folder / "cmdline")):
            return step
    return None


def read_or_empty(path: Path) -> str:
    try:
        return path.read_bytes().decode(errors="replace")
    except OSError:
        return ""
