"""What a host's disk, CPUs and network do, given its jobs. Arrays are shaped (host, tick)."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from generator.activity import Activity


@dataclass(frozen=True)
class HostSignals:
    read_kib_s: np.ndarray
    write_kib_s: np.ndarray
    await_ms: np.ndarray
    disk_util_pct: np.ndarray
    user_pct: np.ndarray
    system_pct: np.ndarray
    iowait_pct: np.ndarray
    steal_pct: np.ndarray
    pinned_cores: np.ndarray  # how many cores a single thread keeps at 100%
    network_share: np.ndarray  # of the link's speed, in each direction

    @property
    def idle_pct(self) -> np.ndarray:
        return 100 - self.user_pct - self.system_pct - self.iowait_pct - self.steal_pct


def host_signals(rng: Generator, activity: Activity, parallel_disk: bool) -> HostSignals:
    """A `parallel_disk` serves many requests at once, so its %util reaches 100 long before its limit."""
    pool, shape = activity.pool, activity.up.shape
    pace = activity.working * (1 - activity.depth) * activity.traffic

    def share_of_host(values: np.ndarray) -> np.ndarray:
        return activity.by_host(values).mean(axis=1)

    def suffering(cause: str, symptom: str | None = None) -> np.ndarray:
        return share_of_host(activity.stalled(cause, symptom) & activity.at_fault)

    def jitter(spread: float) -> np.ndarray:
        return rng.lognormal(0, spread, shape)

    starved = suffering("storage")
    reads = share_of_host(pace * activity.of_program(lambda p: p.read_mib_s)) * pool.gpus_per_node
    loading = share_of_host(activity.starting * activity.of_program(lambda p: p.startup_s))
    load = reads / pool.disk_mib_s * jitter(0.1) + 0.5 * np.minimum(1, loading / activity.interval_s)
    load = np.where(starved > 0, rng.uniform(0.95, 1, shape), np.minimum(load, 0.8))
    writing = share_of_host(_checkpoint_share(activity))
    await_ms = np.where(starved > 0, (14 + 30 * starved) * jitter(0.25), 0.25 / (1 - 0.9 * load))
    iowait = np.where(starved > 0, (7 + 20 * starved) * jitter(0.15), 1.2 * load + 6 * writing)

    usual_cores = pace * activity.of_program(lambda program: program.cpu_load)
    cores = np.where(activity.stalled("cpu", "all cores"), 0.99, usual_cores)
    steal = np.where(suffering("cpu", "steal") > 0, np.minimum(45, 28 * jitter(0.15)), 0)
    cpu = np.minimum(0.3 + 100 * share_of_host(cores) * jitter(0.02), 99.6 - iowait - steal)

    exchanging = pace * activity.of_program(lambda p: (p.nodes > 1) * 0.45 * p.sm_active)
    network = np.where(
        suffering("communication", "saturated") > 0,
        rng.uniform(0.9, 0.96, shape),
        share_of_host(exchanging) * jitter(0.08),
    )
    return HostSignals(
        read_kib_s=load * pool.disk_mib_s * 1024,
        write_kib_s=24 + 0.6 * writing * pool.disk_mib_s * 1024,
        await_ms=await_ms,
        disk_util_pct=np.minimum(100, 100 * (load + 0.6 * writing) * (25 if parallel_disk else 1.02)),
        user_pct=np.round(0.9 * cpu, 2),
        system_pct=np.round(0.1 * cpu, 2),
        iowait_pct=np.round(iowait, 2),
        steal_pct=np.round(steal, 2),
        pinned_cores=np.ceil(suffering("cpu", "one core")).astype(int),
        network_share=network,
    )


def _checkpoint_share(activity: Activity) -> np.ndarray:
    """The share of the interval before each tick that went to writing checkpoints."""
    every_s = activity.of_program(lambda program: program.checkpoint_every_s, vacant=1)
    written = activity.age // every_s - np.maximum(0, activity.age - activity.interval_s) // every_s
    seconds = activity.working * written * activity.of_program(lambda program: program.checkpoint_s)
    return np.minimum(1, seconds / activity.interval_s)
