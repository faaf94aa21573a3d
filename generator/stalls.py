"""How faults lengthen a run, and what that costs."""

from collections.abc import Sequence

from generator.model import Attempt, Job, Stall


def program_stall(stalls: Sequence[Stall], job: Job) -> Stall | None:
    return next((s for s in stalls if job.program.key in s.programs and job.submit >= s.since), None)


def host_stall(stalls: Sequence[Stall], devices: dict[str, list[int]], now: int) -> Stall | None:
    for stall in stalls:
        held = [devices[host] for host in stall.hosts & devices.keys()]
        if now >= stall.since and any(stall.device is None or stall.device in gpus for gpus in held):
            return stall
    return None


def idle_stretch(job: Job, stall: Stall | None) -> tuple[float, float]:
    """When the job leaves its GPUs idle, in seconds since its start."""
    if stall is None or not stall.idle_s or job.outcome in ("FAILED", "OUT_OF_MEMORY"):
        return 0, 0
    begins = job.program.startup_s + job.work_s * (0.5 if stall.symptom == "pause" else 1)
    return begins, begins + stall.idle_s * (0.6 + 0.8 * job.luck)


def run_time(job: Job, work_s: float, stall: Stall | None) -> float:
    idle_from, idle_until = idle_stretch(job, stall)
    speed = 1 - stall.depth * stall.cover if stall else 1
    return job.program.startup_s + work_s / speed + idle_until - idle_from


def lost_seconds(attempt: Attempt, held_s: float) -> float:
    """The part of the time held that the attempt's fault wasted."""
    if attempt.stall is None:
        return 0
    idle_s = max(0, min(attempt.idle[1], held_s) - attempt.idle[0])
    return idle_s + (held_s - idle_s) * attempt.stall.depth * attempt.stall.cover
