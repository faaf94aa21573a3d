"""Every default threshold. A site changes any of them under `[thresholds]`."""

from gpukit._site.section import Count, NonNegative, Percent, Positive, Section, Share

Band = tuple[Percent, Percent]


class Thresholds(Section, frozen=True):
    # Reference bands of busy share
    training_band_pct: Band = (70, 85)
    inference_band_pct: Band = (40, 60)
    inference_steady_band_pct: Band = (60, 80)
    mixed_band_pct: Band = (50, 75)
    large_model_band_pct: Band = (85, 95)
    overload_pct: Percent = 90
    latency_p99_ms: Positive | None = None  # the inference target; unset, P99 only has to be stable
    latency_growth: Positive = 1.5  # P99 under load over P99 at rest, above which it is not stable

    # Regimes of utilization against memory; `mem_full_pct` and `low_util_pct` are edges too
    mem_held_pct: Percent = 10
    saturated_pct: Percent = 90

    # Headroom and expansion
    availability_share: tuple[Share, Share] = (0.8, 0.9)  # assumed where no outages are recorded
    margin_share: Share = 0.15
    alarm_allocated_share: Share = 0.85
    alarm_days: Count = 14
    alarm_wait_hours: Positive = 2
    lead_time_months: tuple[NonNegative, NonNegative] = (3, 6)
    own_above_share: Share = 0.85
    rent_below_share: Share = 0.2
    costly_wait_hours: Positive = 3
    slowdown_share: Share = 0.1  # from which a repeated job is slower than a month ago
    storage_read_mib_s: Positive | None = None  # what one host can read; unset, the most it was seen to
    wait_growth: Positive = 2  # recent over earlier mean wait, from which waits are growing

    # Training and hosts
    mfu_good_pct: Band = (40, 55)
    mfu_fault_pct: Percent = 30
    communication_share: Share = 0.3
    cores_per_gpu: tuple[Positive, Positive] = (4, 8)

    # Waste within a job
    idle_hours: Positive = 2
    low_util_pct: Percent = 15
    watch_util_pct: Percent = 25
    mig_mem_gb: Positive = 10
    short_job_minutes: NonNegative = 30
    mem_full_pct: Percent = 90

    # Causes read from telemetry; the levels are means over an hour or less
    startup_minutes: NonNegative = 15  # a pause this early in a job is no stall
    stall_share: Share = 0.12  # the least shortfall against the baseline that counts
    finding_floor_share: Share = 0.02  # of the GPU-hours examined; less is not reported
    healthy_busy_pct: Percent = 90  # the baseline where a pool has no healthy work to compare with
    full_busy_pct: Percent = 85  # "near 100%"
    memory_bound_pct: Band = (45, 78)  # the busy share that, with full memory, points to it
    iowait_pct: Percent = 5
    await_ms: Positive = 20
    cpu_saturated_pct: Percent = 85
    core_saturated_pct: Percent = 95
    steal_pct: Percent = 10
    link_full_pct: Percent = 85
    low_sm_pct: Percent = 40
    low_tensor_pct: Percent = 15
    low_power_share: Share = 0.55  # of the power limit
    slow_clock_share: Share = 0.1  # below its peers'
    uneven_power_share: Share = 0.18  # from its peers'
    hot_c: Positive = 82
    sawtooth_swing_pct: Percent = 20  # the mean change from one sample to the next
    out_of_memory_share: Share = 0.01  # of jobs

    # The verdict
    min_days: NonNegative = 7
    min_jobs: Count = 50
    unknown_gpus_share: Share = 0.1
    waste_floor_share: Share = 0.1
    full_share: Share = 0.85
    marginal_share: Share = 0.05
    waiting_floor_share: Share = 0.1  # of the waiting explained, or of the late jobs cured, for a finding
    starved_wait_ratio: Positive = 1.5  # a remedy may lengthen the largest jobs' mean wait by this much
    green_on_time_share: Share = 0.05
    green_wait_ratio: Positive = 1.5
    green_correlation: Share = 0.8
    amber_on_time_share: Share = 0.15
    amber_wait_ratio: Positive = 2.5
    amber_correlation: Share = 0.7
