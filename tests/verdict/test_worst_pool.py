from dataclasses import replace

from gpukit._verdict.fleet import _gpus_needed, worst_first
from gpukit._verdict.result import GpusNeeded, Headline, Verdict


def pool(name, enough, cause, target_met):
    said = {"headline": Headline("", "", ""), "confidence": "", "evidence": ("Measured.",)}
    return Verdict(pool=name, gpus=16, enough=enough, cause=cause, target_met=target_met, **said)


def test_unexplained_latency_comes_after_a_missed_target_and_before_a_healthy_pool():
    pools = [
        pool("healthy", "yes", "none", True),
        pool("strained", "unknown", "unknown", None),
        pool("curable", "yes", "availability", False),
        pool("late", "unknown", "unknown", False),
    ]
    assert [each.pool for each in worst_first(pools)] == ["late", "curable", "strained", "healthy"]


def test_the_total_is_unknown_while_a_short_pool_has_no_size():
    sized = replace(pool("sized", "no", "capacity", False), gpus_needed=GpusNeeded(20, 24))
    assert _gpus_needed([sized, pool("healthy", "yes", "none", True)]) == GpusNeeded(36, 40)
    assert _gpus_needed([sized, pool("unsized", "no", "capacity", False)]) is None
