"""Sites with known causes, each confirmed by running the same jobs without the fault."""

import zlib
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.random import Generator

from generator.faults import CAUSES, FAULTS, change_programs
from generator.healthy import DECOYS, draw_healthy
from generator.logs import Recording, write_logs
from generator.measures import allocated_share, on_time_share, wasted_share
from generator.model import History, Site
from generator.recordings import draw_recording
from generator.scheduler import simulate

HEALTHY = "healthy"
CLEAR_MISS = 0.06  # a site misses its target by at least this much, or the miss proves nothing
CLEAR_WASTE = 0.14  # of allocated GPU-hours
SITE_DRAWS, FAULT_DRAWS = 200, 3


@dataclass(frozen=True)
class Truth:
    causes: dict[str, str]  # each planted cause and the symptom it has here; empty for a healthy site
    seed: int
    decoys: tuple[str, ...]
    gpus: int
    days: int
    jobs: int
    target_share: float
    on_time_share: float  # of the worst pool
    on_time_share_without_faults: float
    allocated_share: float
    wasted_shares: dict[str, float]  # of allocated GPU-hours, by cause, small faults included
    recording: Recording

    @property
    def right_answers(self) -> tuple[str, ...]:
        """What a verdict may name as its main cause."""
        return ("capacity",) if "capacity" in self.causes else tuple(self.causes) or ("none",)


def plant(causes: str | Iterable[str], seed: int, folder: str | Path) -> Truth:
    """Write the logs of a site that has these causes, or is "healthy". They hold nothing of the truth."""
    wanted = _checked(causes)
    if Path(folder).exists() and any(Path(folder).iterdir()):
        raise ValueError(f"{folder} is not empty, and its files would be mistaken for this site's")
    rng = np.random.default_rng([seed, zlib.crc32("+".join(wanted).encode())])
    # Settled before any redraw, so that the symptoms which are easiest to confirm do not crowd out the rest.
    symptoms = {cause: str(rng.choice(FAULTS[cause].symptoms)) for cause in wanted}
    decoys = tuple(decoy for decoy in DECOYS if rng.random() < (0.25 if decoy == "inference" else 0.5))
    healthy, history = _draw_confirmed(rng, symptoms, decoys)
    site = history.site
    recording = draw_recording(rng, site, symptoms, decoys)
    write_logs(rng, history, recording, Path(folder))
    return Truth(
        causes=symptoms,
        seed=seed,
        decoys=decoys,
        gpus=sum(pool.gpus for pool in site.training),
        days=site.days,
        jobs=len(site.jobs),
        target_share=site.target_share,
        on_time_share=on_time_share(history),
        on_time_share_without_faults=on_time_share(simulate(healthy)),
        allocated_share=allocated_share(history),
        wasted_shares={stall.cause: wasted_share(history, stall.cause) for stall in site.stalls},
        recording=recording,
    )


def _checked(causes: str | Iterable[str]) -> list[str]:
    named = set(causes.split("+") if isinstance(causes, str) else causes) - {HEALTHY}
    if unknown := named - set(CAUSES):
        raise ValueError(f"unknown cause {min(unknown)!r}; choose from {', '.join((HEALTHY, *CAUSES))}")
    return [cause for cause in CAUSES if cause in named]


def _draw_confirmed(
    rng: Generator, symptoms: dict[str, str], decoys: tuple[str, ...]
) -> tuple[Site, History]:
    """A site that meets its target, and its history once the faults are planted."""
    for _ in range(SITE_DRAWS):
        if healthy := draw_healthy(rng, symptoms, decoys):
            for _ in range(FAULT_DRAWS):
                if history := _try_faults(rng, healthy, symptoms):
                    return healthy, history
    raise ValueError(f"no site was found in which {' and '.join(symptoms)} all hold; try another seed")


def _try_faults(rng: Generator, healthy: Site, symptoms: dict[str, str]) -> History | None:
    """Each fault must do its harm alone, and none may hide another."""
    site = healthy
    for cause, symptom in symptoms.items():
        plant_it, draw = FAULTS[cause].plant, int(rng.integers(2**32))
        if not _holds(cause, plant_it(np.random.default_rng(draw), healthy, symptom)):
            return None
        site = plant_it(np.random.default_rng(draw), site, symptom)
    return simulate(site) if len(symptoms) < 2 or all(_holds(cause, site) for cause in symptoms) else None


def _holds(cause: str, site: Site) -> bool:
    nodes = {pool.name: len(pool.hosts) for pool in site.pools}
    used = {job.program.pool for job in site.jobs}
    if used != set(nodes) or any(job.program.nodes > nodes[job.program.pool] for job in site.jobs):
        return False
    if FAULTS[cause].wastes:
        return wasted_share(simulate(site), cause) >= CLEAR_WASTE
    rivals = _best_that_can_be_done(site) if cause == "capacity" else []
    return all(on_time_share(simulate(s)) <= site.target_share - CLEAR_MISS for s in (site, *rivals))


def _best_that_can_be_done(site: Site) -> list[Site]:
    """The same GPUs with no faults, walls, limits or node boundaries, under each of the better policies."""
    first, gpus = site.pools[0], sum(pool.gpus for pool in site.training)
    pool = replace(first, hosts=first.hosts[:1], gpus_per_node=gpus, cores=gpus, exclusive=False)
    pool = replace(pool, max_jobs_per_user=None, max_gpus_per_user=None)
    site = change_programs(
        site, lambda p: replace(p, pool=pool.name, nodes=1, gpus_per_node=p.gpus, core_share=1)
    )
    site = replace(site, stalls=(), outages=())
    return [replace(site, pools=(replace(pool, policy=policy),)) for policy in ("backfill", "fairshare")]
