"""People, the programs they run, and when they submit them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator

from generator.model import DAY, HOUR, MINUTE, Job, Pool, Program, Site

USERS = (
    "akumar", "bchen", "cokafor", "dlim", "efarouk", "fwang", "gsato", "hnguyen", "ipetrov", "jtan",
    "kmensah", "lzhang", "mgarcia", "nrahman", "oberg", "pnair", "qliu", "rcohen", "skim", "tdiallo",
    "usingh", "vrossi", "wzhao", "xhuang", "yito", "zali",
)  # fmt: skip
ACCOUNTS = ("nlp", "vision", "speech", "bio", "robotics")
SPREAD = 0.7  # of the logarithm of a program's run times


@dataclass(frozen=True)
class Kind:
    names: tuple[str, ...]
    median_s: float
    startup_s: int


KINDS = {
    "debug": Kind(("debug", "smoke-test", "bash", "profile-step", "调试"), 9 * MINUTE, 20),
    "eval": Kind(("eval-mmlu", "embed-corpus", "score-ckpt", "asr-decode", "模型评测"), 35 * MINUTE, 40),
    "sweep": Kind(("lr-sweep", "ablation", "seed-scan", "dock-ligands"), 70 * MINUTE, 45),
    "tune": Kind(("lora-sft", "bert-ner", "unet-seg", "ppo-grasp", "中文微调"), 2 * HOUR, 90),
    "node": Kind(("vit-large", "sft-8b", "conformer", "esm-fold", "dit-xl", "dpo-8b"), 4 * HOUR, 150),
    "wide": Kind(("pretrain-7b", "moe-pretrain", "clip-pretrain", "sft-70b"), 6 * HOUR, 280),
}
SHARED_MIX = {"debug": 0.004, "eval": 0.018, "sweep": 0.04, "tune": 0.12, "node": 0.55, "wide": 0.27}


def draw_programs(
    rng: Generator, pool: Pool, mix: dict[str, float], widest: int, per_kind: int = 5
) -> list[Program]:
    """Programs whose GPU-hours are split among the kinds as `mix` says; none spans over `widest` nodes."""
    programs: dict[tuple[str, str], Program] = {}
    for kind, share in mix.items():
        count = per_kind * 2 if kind == "node" else per_kind
        for part in rng.dirichlet(np.full(count, 4.0)):
            program = _draw_program(rng, pool, kind, widest)
            while program.key in programs:
                program = _draw_program(rng, pool, kind, widest)
            programs[program.key] = replace(program, demand=part * share / sum(mix.values()))
    return list(programs.values())


def _draw_program(rng: Generator, pool: Pool, kind: str, widest: int) -> Program:
    user = int(rng.integers(len(USERS)))
    full = pool.gpus_per_node
    gpus = {"tune": int(rng.choice([2, max(2, full // 2)])), "node": full, "wide": full}.get(kind, 1)
    light = kind in ("debug", "eval")
    busy = rng.uniform(0.45, 0.85) if light else rng.uniform(0.86, 0.98)
    return Program(
        name=str(rng.choice(KINDS[kind].names)),
        user=USERS[user],
        account=ACCOUNTS[user % len(ACCOUNTS)],
        pool=pool.name,
        nodes=int(rng.integers(max(2, widest // 2), widest + 1)) if kind == "wide" else 1,
        gpus_per_node=gpus,
        median_s=KINDS[kind].median_s * rng.lognormal(0, 0.3),
        array=int(rng.integers(3, 7)) if kind == "sweep" else 1,
        busy=busy,
        sm_active=busy * rng.uniform(0.66, 0.88),
        memory=rng.uniform(0.06, 0.4) if light else rng.uniform(0.4, 0.86),
        cpu_load=rng.uniform(0.2, 0.58),
        read_mib_s=pool.disk_mib_s / full * rng.uniform(0.02, 0.3),
        startup_s=int(KINDS[kind].startup_s * rng.uniform(0.6, 1.6)),
        checkpoint_every_s=int(rng.choice([30, 45, 60, 120])) * MINUTE,
        checkpoint_s=int(rng.uniform(15, 75)),
    )


def daily_rhythm(seconds: np.ndarray) -> np.ndarray:
    """How active people are, from 0 to 1. Second 0 is a Monday's midnight."""
    hour = seconds % DAY / HOUR
    peaks = ((10.5, 2.0, 0.72), (15.5, 2.6, 0.8), (21.5, 1.8, 0.3))
    awake = sum(height * np.exp(-(((hour - at) / width) ** 2) / 2) for at, width, height in peaks)
    return np.minimum(1, 0.14 + awake) * np.where(seconds // DAY % 7 < 5, 1, 0.5)


def draw_jobs(
    rng: Generator, programs: Sequence[Program], gpus: int, days: float, load: float, growth: float = 0
) -> list[Job]:
    """Jobs that ask for `load` of the GPUs' time; the last day asks for `growth` more than the first."""
    hours = np.arange(int(days * 24))
    trend = daily_rhythm(hours * HOUR + HOUR // 2) * (1 + growth * hours / len(hours))
    jobs = []
    for program in programs:
        campaigns = rng.gamma(5, size=len(hours) // 96 + 2)[(hours + rng.integers(96)) // 96]
        odds = trend * campaigns
        cost_s = program.gpus * program.array * program.median_s * np.exp(SPREAD**2 / 2)
        count = int(load * program.demand * gpus * days * DAY / cost_s + rng.random())
        for hour in rng.choice(hours, size=count, p=odds / odds.sum()):
            jobs += _submit(rng, program, int((hour + rng.random()) * HOUR))
    return jobs


def _submit(rng: Generator, program: Program, at: int) -> list[Job]:
    held_s = int(rng.uniform(0.2, 5) * HOUR) if rng.random() < 0.04 else 0  # a dependency or --begin
    work_s = program.median_s * np.exp(SPREAD * min(2.2, rng.normal()))
    slack = 0.8 if rng.random() < 0.03 else rng.uniform(1.15, 3)
    patience_s = int(max(HOUR, 6 * program.median_s) * rng.lognormal(0.7, 0.7))
    luck = rng.random()
    jobs = []
    for task in range(program.array):
        outcome, done = _draw_outcome(rng)
        run_s = max(5, work_s * done * rng.uniform(0.9, 1.1))
        index = task if program.array > 1 else None
        asked = slack * work_s / run_s if outcome != "COMPLETED" else slack
        jobs.append(Job(0, program, at, at + held_s, run_s, asked, outcome, patience_s, index, luck))
    return jobs


def _draw_outcome(rng: Generator) -> tuple[str, float]:
    """How a job ends, and the share of its work that it gets through."""
    draw, done = rng.random(), rng.random()
    if draw < 0.06:
        return "FAILED", done**4
    if draw < 0.075:
        return "OUT_OF_MEMORY", done**4
    return ("CANCELLED", done) if draw < 0.11 else ("COMPLETED", 1)


def service_jobs(rng: Generator, services: Sequence[Program], days: int) -> list[Job]:
    """Model servers, each replaced by its next release as soon as it stops."""
    jobs = []
    for service in services:
        at = int(rng.integers(5, 300))
        while at < days * DAY:
            run_s = int(service.median_s * rng.uniform(0.5, 1.4))
            jobs.append(Job(0, service, at, at, run_s, luck=rng.random()))
            at += run_s + service.startup_s + int(rng.integers(40, 120))
    return jobs


def with_jobs(site: Site, jobs: Sequence[Job], first_number: int = 410_001) -> Site:
    """The site with these jobs, numbered in the order of their submission."""
    ordered = sorted(jobs, key=lambda job: job.submit)
    return replace(site, jobs=tuple(replace(job, number=n) for n, job in enumerate(ordered, first_number)))
