"""What the sensors of a GPU read, given what it is doing."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from generator.activity import Activity

IDLE, POWER_CAP, HARDWARE_SLOWDOWN, THERMAL_SLOWDOWN = 0x1, 0x4, 0x8, 0x20
IDLE_CLOCK_MHZ = 210
CLOCK_STEP_MHZ = 15


@dataclass(frozen=True)
class GpuSignals:
    util_pct: np.ndarray
    mem_io_pct: np.ndarray
    memory_mib: np.ndarray
    sm_active: np.ndarray
    power_w: np.ndarray
    temp_c: np.ndarray
    clock_mhz: np.ndarray
    throttle: np.ndarray


def gpu_signals(rng: Generator, activity: Activity, noise: float) -> GpuSignals:
    """`noise` is the spread of a healthy job's utilization, in percentage points."""
    card, shape = activity.pool.card, activity.shape
    slow = activity.stalled("straggler") & activity.at_fault
    busy, sm_active = _occupancy(rng, activity, slow, noise)
    memory = _memory(activity)

    # A card at low clocks does less per cycle and also runs at a lower voltage.
    speed = np.where(slow, 1 - activity.depth, 1)
    drive = (0.1 * (memory > 0) + 0.1 * busy + 0.92 * sm_active) * speed**1.5
    power = card.idle_w + (card.limit_w - card.idle_w) * drive
    power *= rng.normal(1, 0.015, (shape[0], 1)) + (busy > 0) * rng.normal(0, 0.02, shape)
    capped = power > 0.985 * card.limit_w
    power = np.minimum(power, card.limit_w)

    hot = slow & activity.afflicted("straggler", "heat")
    temp = rng.normal(27, 1.8, (shape[0], 1)) + 44 * power / card.limit_w
    clock = card.boost_mhz * speed - (capped | slow) * rng.integers(1, 5, shape) * CLOCK_STEP_MHZ
    return GpuSignals(
        util_pct=np.rint(100 * busy).astype(int),
        mem_io_pct=np.rint(62 * sm_active * speed).astype(int),
        memory_mib=np.rint(memory * card.memory_mib).astype(int),
        sm_active=sm_active,
        power_w=power,
        temp_c=np.rint(np.where(hot & (busy > 0), rng.normal(88, 1, shape), temp)).astype(int),
        clock_mhz=np.where(memory > 0, clock // CLOCK_STEP_MHZ * CLOCK_STEP_MHZ, IDLE_CLOCK_MHZ).astype(int),
        throttle=np.select(
            [busy == 0, hot, slow, capped], [IDLE, THERMAL_SLOWDOWN, HARDWARE_SLOWDOWN, POWER_CAP]
        ),
    )


def _occupancy(
    rng: Generator, activity: Activity, slow: np.ndarray, noise: float
) -> tuple[np.ndarray, np.ndarray]:
    """The share of time with a kernel running, and with the SMs at work."""
    depth, shape = activity.depth, activity.shape
    running = activity.working & ~activity.checkpointing
    usual = activity.of_program(lambda program: program.busy, vacant=1)
    density = activity.of_program(lambda program: program.sm_active) / usual

    # A reading covers under a second. Waits for a disk are longer than that, so it sees all or nothing;
    # waits for a CPU or an allocator recur within each step, so it sees their average.
    steadiness = np.where(activity.afflicted("storage", "sawtooth"), 0.7, 45)
    fed = np.ones(shape)
    stalled = depth > 0
    fed[stalled] = rng.beta((steadiness * (1 - depth))[stalled], (steadiness * depth)[stalled])
    wobble = (activity.in_step(rng.normal(0, noise, shape)) + rng.normal(0, noise / 4, shape)) / 100
    useful = np.clip(usual * activity.traffic + wobble, 0.01, 1) * np.where(slow, 1, activity.in_step(fed))

    # Collectives spin while they wait, and tiny kernels leave no gaps: both read as busy.
    spinning = activity.stalled("communication") | activity.stalled("straggler")
    spinning |= activity.stalled("low_efficiency")
    busy = np.where(spinning, 1 - np.abs(wobble) / 3, useful)
    return busy * running, useful * density * running


def _memory(activity: Activity) -> np.ndarray:
    """The share of the card's memory in use."""
    luck = activity.of(lambda attempt: attempt.job.luck)
    usual = np.minimum(0.985, activity.of_program(lambda program: program.memory) * (0.98 + 0.04 * luck))
    share = np.where(activity.afflicted("gpu_memory"), 0.94 + 0.05 * luck, usual)
    exited = activity.idling & activity.afflicted("idle_allocations", "shell")
    return np.select([exited, activity.starting], [0, 0.15 * share], share)
