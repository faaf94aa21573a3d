"""How often the verdict names the planted cause: generate, ingest, judge.

    python -m benchmarks.causes --seeds 0:5 --causes storage cpu+user_limits healthy

Seeds below 1000 are for tuning. Report on seeds from 1000 only, and never tune on those.
"""

import argparse
import sys
import tempfile
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import generator
import gpukit

PAIRS = (
    "storage+user_limits",
    "idle_allocations+cpu",
    "communication+availability",
    "low_efficiency+pool_walls",
    "idle_allocations+capacity",
)
CASES = (generator.HEALTHY, *generator.CAUSES, *PAIRS)
REPORTING_SEEDS = range(1000, 1010)


@dataclass(frozen=True)
class Outcome:
    case: str
    truth: generator.Truth
    cause: str
    enough: str
    trust: str
    found: frozenset[str]  # the main cause and those of the findings

    @property
    def right(self) -> bool:
        return self.cause in self.truth.right_answers

    @property
    def wrong_on_buying(self) -> bool:
        """It says to buy GPUs that are not needed, or that there are enough where there are not."""
        return self.enough == ("yes" if "capacity" in self.truth.causes else "no")

    @property
    def unfounded(self) -> frozenset[str]:
        return self.found - {"none", "unknown", *self.truth.causes, *self.truth.wasted_shares}

    def __str__(self) -> str:
        symptoms = ", ".join(filter(None, self.truth.causes.values()))
        return (
            f"{'ok  ' if self.right else 'MISS'} {self.case} seed {self.truth.seed} ({symptoms or '-'}):"
            f" {self.cause}, enough {self.enough}, trust {self.trust}, found {sorted(self.found)}"
        )


def judge(case: str, seed: int, folder: Path) -> Outcome:
    truth = generator.plant(case, seed, folder / "logs")
    fleet = gpukit.connect(folder / "gpukit.duckdb")
    fleet.ingest(folder / "logs")
    verdict = fleet.verdict().to_dict()
    found = frozenset({verdict["cause"], *(finding["cause"] for finding in verdict["findings"])})
    return Outcome(case, truth, verdict["cause"], verdict["enough"], verdict["trust"], found)


def confusion_table(outcomes: Sequence[Outcome]) -> str:
    by_case = defaultdict(list)
    for outcome in outcomes:
        by_case[outcome.case].append(outcome)
    rows = ["| Planted | Clusters | Right | Named instead |", "|---|---:|---:|---|"]
    for case, tried in by_case.items():
        wrong = Counter(outcome.cause for outcome in tried if not outcome.right)
        instead = ", ".join(f"{cause} ({count})" for cause, count in wrong.most_common())
        rows.append(f"| {case} | {len(tried)} | {len(tried) - wrong.total()} | {instead} |")
    return "\n".join(rows)


def totals_table(outcomes: Sequence[Outcome]) -> str:
    healthy = [o for o in outcomes if not o.truth.causes]
    single = [o for o in outcomes if len(o.truth.causes) == 1]
    several = [o for o in outcomes if len(o.truth.causes) > 1]
    measures = {
        "One cause: named as the main cause": [o.right for o in single],
        "Two causes: one named as the main cause": [o.right for o in several],
        "Two causes: both found": [o.found >= set(o.truth.causes) for o in several],
        "Healthy: a false alarm": [o.cause not in ("none", "unknown") for o in healthy],
        "Any: a finding that was not planted": [bool(o.unfounded) for o in outcomes],
        "Any: the wrong answer on buying": [o.wrong_on_buying for o in outcomes],
    }
    rows = [
        f"| {name} | {sum(hits)} of {len(hits)} | {sum(hits) / len(hits):.0%} |"
        for name, hits in measures.items()
        if hits
    ]
    return "\n".join(["| Measure | Clusters | Share |", "|---|---:|---:|", *rows])


def main(seeds: Sequence[int] = REPORTING_SEEDS, cases: Sequence[str] = CASES) -> None:
    outcomes = []
    for seed in seeds:
        for case in cases:
            with tempfile.TemporaryDirectory() as folder:
                outcomes.append(judge(case, seed, Path(folder)))
            print(outcomes[-1], file=sys.stderr)
    print(f"Generated clusters, seeds {seeds[0]} to {seeds[-1]}.")
    print("", confusion_table(outcomes), "", totals_table(outcomes), sep="\n")


def seed_range(text: str) -> range:
    first, _, stop = text.partition(":")
    if seeds := range(int(first), int(stop or int(first) + 1)):
        return seeds
    raise ValueError(text)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seeds", type=seed_range, default=REPORTING_SEEDS, help="7, or 0:5 for 0 to 4")
    parser.add_argument("--causes", nargs="+", default=CASES, help="healthy, a cause, or causes joined by +")
    given = parser.parse_args()
    main(given.seeds, given.causes)
