"""From a changed replay to the on-time share that the site can expect."""

from dataclasses import dataclass

from gpukit._verdict.study import Study, Trial
from gpukit._verdict.trust import Trust


def expected_share(recorded: float, plain: float, changed: float) -> float:
    """The record, moved by what the change did to the replay.

    A replay that is kinder than the record has less lateness to cure. Its gain is stretched in proportion,
    or no remedy and no size could reach the target.
    """
    stretch = (1 - recorded) / (1 - plain) if recorded < plain < changed else 1
    return min(max(round(recorded + (changed - plain) * stretch, 9), 0), 1)


@dataclass(frozen=True)
class Expectation:
    study: Study
    trust: Trust
    recorded_share: float

    @property
    def target(self) -> float:
        return self.study.site.target.share

    def share(self, base: Trial, changed: Trial) -> float:
        """Among merged pools, the worst: borrowing must not cost a lender its own target."""
        study = self.study
        outcome, shares = study.outcome(changed), []
        for pool, replayed in outcome.by_pool.items():
            recorded = study.recorded.by_pool[pool]
            if pool == study.pool:
                shares.append(
                    expected_share(self.recorded_share, study.outcome(base).by_pool[pool], replayed)
                )
            elif recorded >= self.target and replayed < self.target:
                shares.append(replayed)
        return min(shares, default=1)

    def starves(self, base: Trial, changed: Trial) -> bool:
        """Whether the largest jobs would pay for the others' gain."""
        site = self.study.site
        before, after = (self.study.outcome(trial).large_wait_s for trial in (base, changed))
        return after > before * site.thresholds.starved_wait_ratio + site.target.wait_s

    def fair_share(self, base: Trial, changed: Trial) -> float:
        """`share`, with no credit for a gain that starves the largest jobs."""
        share = self.share(base, changed)
        return min(share, self.recorded_share) if self.starves(base, changed) else share
