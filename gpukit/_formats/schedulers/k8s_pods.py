"""`kubectl get pods`: pods, Kueue workloads and Volcano PodGroups as JSON; or the plain table."""

import re
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator
from dataclasses import replace

import polars as pl

from gpukit import _recipes
from gpukit._formats import TEXT, Format, Log, Rows
from gpukit._formats.json_stream import paths_in
from gpukit._formats.numbers import number
from gpukit._formats.schedulers import k8s_objects as k8s
from gpukit._formats.schedulers.k8s_objects import Metadata, Object, Spec, Status, demand_of, epoch
from gpukit._formats.schedulers.listings import Listings, written_lines
from gpukit._formats.schedulers.records import Job, job_frames, job_rows
from gpukit._thresholds import Thresholds

# What names a pod's job, the outermost owner first. Replicas of a Deployment stay jobs of their own.
_JOB_MARKS = (
    "kueue.x-k8s.io/pod-group-name",
    "jobset.sigs.k8s.io/jobset-name",
    "training.kubeflow.org/job-name",
    "volcano.sh/job-name",
    "ray.io/cluster",
    "batch.kubernetes.io/job-name",
    "job-name",
    "scheduling.k8s.io/group-name",
    "scheduling.x-k8s.io/pod-group",
    "pod-group.scheduling.sigs.k8s.io",
)
# What names the Workload or PodGroup in which a pod's job waited before it had pods.
_GROUP_MARKS = (
    "kueue.x-k8s.io/workload",
    "kueue.x-k8s.io/prebuilt-workload-name",
    "scheduling.k8s.io/group-name",
)
_KUEUE_MARKS = ("kueue.x-k8s.io/queue-name", "kueue.x-k8s.io/workload", "kueue.x-k8s.io/podset")
_ADVICE = "GPUs claimed through DRA, and shared ones, cannot be counted from pods"
_QUEUE_MARKS = ("kueue.x-k8s.io/queue-name", "volcano.sh/queue-name", "scheduling.volcano.sh/queue-name")
_USER_MARKS = ("user", "userName", "username", "owner", "created-by")
_FAILURES = {
    "OOMKilled": "out_of_memory",
    "DeadlineExceeded": "timeout",
    **dict.fromkeys(("Evicted", "Preempting", "PreemptionByScheduler", "EvictionByEvictionAPI"), "preempted"),
    **dict.fromkeys(("NodeLost", "NodeShutdown", "DeletionByTaintManager", "DeletionByPodGC"), "node_fail"),
}
_STATES_BY_WEIGHT = ["running", "pending", "node_fail", "preempted", "out_of_memory", "timeout", "failed"]
_GAP = r'[\s",;|]+'
_HEADER = rf'(?i)^[ \t"]*(?:NAMESPACE{_GAP})?NAME{_GAP}READY{_GAP}STATUS{_GAP}RESTARTS'
_ROW = rf'^[ \t"]*(?:(?P<queue>[\w-]+){_GAP})?[\w./-]+{_GAP}\d+/\d+{_GAP}(?P<status>[A-Za-z][\w:/]*){_GAP}\d'


def _is_json(log: Log) -> bool:
    lists_nothing = {"apiVersion", "items"} <= paths_in(log) and "items.item" not in paths_in(log)
    telling = r'"kind": ?"(?:Pod|Workload|PodGroup)(?:List)?"|"(?:containers|podSets|minMember)":'
    return lists_nothing or (k8s.is_listing(log) and log.has(telling))


def _read_json(log: Log) -> Iterator[Rows]:
    frames = (jobs.with_columns(requested_gpus="gpus") for jobs in job_frames(log, _jobs(log)))
    return job_rows(log, frames, _ADVICE)


def _jobs(log: Log) -> Iterator[Job]:
    """Lone pods as they come; those of a larger job at the end, when all of them are known."""
    pods: list[tuple[Metadata, Job]] = []
    groups: dict[str, Job] = {}  # workloads and PodGroups, by their own name
    for one, job in k8s.listed(log, Object, _as_job):
        if not job.aliases:
            groups[f"{one.metadata.namespace}/{one.metadata.name}"] = job
        elif one.metadata.mark(*_JOB_MARKS, *_KUEUE_MARKS):
            pods.append((one.metadata.only(*_JOB_MARKS, *_KUEUE_MARKS, *_GROUP_MARKS), job))
        else:
            yield job
    waits = {group.job_id: group for group in groups.values()}
    members: defaultdict[str, dict[str, Job]] = defaultdict(dict)
    for meta, job in pods:
        group = groups.get(f"{meta.namespace}/{meta.mark(*_GROUP_MARKS)}")
        members[group.job_id if group else _job_id(meta, waits)][meta.uid or meta.name] = job
    for job_id in members | waits:
        yield from _attempts(job_id, list(members[job_id].values()), waits.get(job_id))
    log.note("a listing holds only the pods that still exist; take one every few minutes to keep the rest")
    for kind, marks in {"workloads": _KUEUE_MARKS, "podgroups": ("scheduling.k8s.io/group-name",)}.items():
        if not groups and any(meta.mark(*marks) for meta, _ in pods):
            log.warn(f"its jobs waited before they had pods. Ingest both: kubectl get pods,{kind} -A -o json")


def _job_id(pod: Metadata, known: Container[str]) -> str:
    """A RayJob's name is in its workload's, `rayjob-<job>-<hash>`, and in its cluster's, `<job>-<hash>`."""
    if found := re.fullmatch(r"rayjob-(.+)-[0-9a-f]{5}", pod.mark("kueue.x-k8s.io/workload") or ""):
        return f"{pod.namespace}/{found[1]}"
    ray_job = re.sub(r"(-raycluster)?-\w{5}$", "", f"{pod.namespace}/{pod.mark('ray.io/cluster')}")
    return ray_job if ray_job in known else f"{pod.namespace}/{pod.mark(*_JOB_MARKS) or pod.name}"


def _as_job(line: int, one: Object) -> Job:
    if one.kind not in ("", "Pod", "Workload", "PodGroup"):
        raise ValueError(f"its kind is {one.kind[:40]!r}, so it is not a pod, a workload or a PodGroup")
    meta, spec = one.metadata, one.spec
    is_group = one.kind == "PodGroup" or spec.min_member is not None
    convert = _from_pod_group if is_group else _from_pod if spec.pod_sets is None else _from_workload
    # A workload or PodGroup goes by the name of its job.
    is_owned = convert is not _from_pod and not meta.mark("kueue.x-k8s.io/is-group-workload")
    owners = meta.owner_references or []
    name = owners[0].name if is_owned and len(owners) == 1 else meta.name
    job = Job(
        line,
        f"{meta.namespace}/{name}",
        "pending",
        name=name,
        user_name=meta.mark(*_USER_MARKS),
        account=meta.namespace,
        queue=spec.queue_name or spec.queue or meta.mark(*_QUEUE_MARKS) or meta.namespace,
        qos=spec.priority_class_name,
        priority=spec.priority,
        submitted_at=epoch(meta.creation_timestamp),
    )
    return convert(job, meta, spec, one.status)


def _from_pod(job: Job, meta: Metadata, spec: Spec, status: Status) -> Job:
    """A pod holds its GPUs from its placement, while images are still being pulled."""
    started = status.since("PodScheduled") or epoch(status.start_time)
    finished = status.phase in ("Succeeded", "Failed")
    demand = demand_of(spec)
    if demand.gpus == 0 and meta.mark("gpu-fraction", "gpu-memory"):
        # Run:ai and KAI take a part of a card from an annotation, and the pod requests none.
        demand = demand._replace(gpus=number(meta.mark("gpu-fraction")))
    return replace(
        job,
        state=_final_state(status) if finished else "running" if started else "pending",
        reason=status.reason or status.condition("PodScheduled").reason,
        started_at=started,
        ended_at=_end(meta, status) if finished else None,
        node_count=1,
        time_limit_s=spec.active_deadline_seconds,
        aliases=[job.job_id, *filter(None, [meta.uid])],
        hosts=[spec.node_name] if spec.node_name and started else [],
        **demand._asdict(),
    )


def _final_state(status: Status) -> str:
    if status.phase == "Succeeded":
        return "completed"
    reasons = [status.condition("DisruptionTarget").reason, status.reason]
    reasons += [end.reason for end in status.terminations()]
    return next((_FAILURES[reason] for reason in reasons if reason in _FAILURES), "failed")


def _end(meta: Metadata, status: Status) -> float | None:
    """A pod ends with its last container. After an eviction, only its conditions may have the time."""
    ends = [epoch(end.finished_at) for end in status.terminations()]
    if not status.container_statuses or not all(ends):
        ends += (epoch(one.last_transition_time) for one in status.conditions or [])
        earlier = (one.last_state.terminated for one in status.container_statuses or [])
        ends += map(epoch, [*(end.finished_at for end in earlier if end), meta.deletion_timestamp])
        # A pod that its node turned away ends at once. An evicted one may have run for days.
        if status.reason == "Evicted" and (_latest(ends) or 0) <= (status.since("PodScheduled") or 0):
            return None
        ends += map(epoch, [status.start_time, meta.creation_timestamp])
    return _latest(ends)


def _from_workload(job: Job, meta: Metadata, spec: Spec, status: Status) -> Job:
    """Kueue keeps a job's pods from existing until it is admitted, so only its workload shows the wait."""
    sets = [(one.count, demand_of(one.template.spec)) for one in spec.pod_sets or []]
    # An eviction starts a new wait, as a requeue does in Slurm.
    requeued = status.since("Evicted") or status.since("Requeued")
    started, ended = status.since("Admitted"), status.since("Finished")
    gpus = _total(None if demand.gpus is None else count * demand.gpus for count, demand in sets)
    if ended and started:
        state = "failed" if "Fail" in (status.condition("Finished").reason or "") else "completed"
    elif ended or not spec.active:
        # A deactivated workload never gets a Finished condition.
        state, ended = "cancelled", ended or requeued or started or job.submitted_at
    else:
        state = "running" if started else "pending"
    return replace(
        job,
        state=state,
        reason=None if started else status.condition("QuotaReserved").reason,
        submitted_at=requeued if requeued and requeued <= (started or requeued) else job.submitted_at,
        started_at=started,
        ended_at=ended,
        gpus=gpus,
        gpu_model=next((demand.gpu_model for _, demand in sets if demand.gpu_model), None),
        node_count=sum(count for count, demand in sets if demand.gpus) or None,
        cpus=sum(count * (demand.cpus or 0) for count, demand in sets) or None,
        mem_mib=sum(count * (demand.mem_mib or 0) for count, demand in sets) or None,
    )


def _from_pod_group(job: Job, meta: Metadata, spec: Spec, status: Status) -> Job:
    """Volcano makes no pods while a PodGroup is pending. After that, it tells only when their wait began."""
    asked = {name.removeprefix("requests."): amount for name, amount in (spec.min_resources or {}).items()}
    demand = demand_of(Spec([k8s.Container(k8s.Resources(asked))] if asked else None))
    state = "pending" if status.phase in (None, "Pending", "Inqueue") else "admitted"
    return replace(job, state=state, node_count=spec.min_member, **demand._asdict())


def _attempts(job_id: str, pods: list[Job], workload: Job | None) -> Iterator[Job]:
    """The attempts of one job. Launchers and other pods with no GPUs do not set its times."""
    workers = [pod for pod in pods if pod.gpus != 0] or pods
    helpers = [pod for pod in pods if pod.gpus == 0] if workers is not pods else []
    attempts = [_as_one(job_id, wave) for wave in _waves(workers)]
    if attempts:
        attempts[-1].aliases += [alias for pod in helpers for alias in pod.aliases]
    if workload:
        admitted = [one for one in attempts if (one.submitted_at or 0) >= (workload.submitted_at or 0)]
        if admitted:
            admitted[0].submitted_at, admitted[0].queue = workload.submitted_at, workload.queue
        elif not attempts or workload.state == "pending":
            attempts.append(workload)
    yield from attempts


def _waves(pods: list[Job]) -> Iterator[list[Job]]:
    """Pods that ran side by side, and then those that wait. A retry starts after the earlier pod ended."""
    wave: list[Job] = []
    closes_at = 0.0
    for started, pod in sorted(((pod.started_at, pod) for pod in pods if pod.started_at), key=lambda p: p[0]):
        if wave and started >= closes_at and started != wave[0].started_at:
            yield wave
            wave = []
        closes_at = closes_at if wave else started + Thresholds.gang_window_s
        closes_at = min(closes_at, pod.ended_at or closes_at)
        wave.append(pod)
    yield from filter(None, [wave, [pod for pod in pods if not pod.started_at]])


def _as_one(job_id: str, pods: list[Job]) -> Job:
    states = {pod.state for pod in pods}
    state = next((state for state in _STATES_BY_WEIGHT if state in states), pods[0].state)
    hosts = sorted({host for pod in pods for host in pod.hosts})
    gpus = _total(pod.gpus for pod in pods)
    return replace(
        pods[0],
        job_id=job_id,
        name=job_id.partition("/")[2],
        state=state,
        submitted_at=min(filter(None, (pod.submitted_at for pod in pods)), default=None),
        ended_at=None if state in ("running", "pending") else _latest(pod.ended_at for pod in pods),
        gpus=gpus,
        node_count=len(hosts) or len(pods),
        cpus=_total(pod.cpus for pod in pods),
        mem_mib=_total(pod.mem_mib for pod in pods),
        aliases=[alias for pod in pods for alias in pod.aliases],
        hosts=hosts,
    )


def _latest(times: Iterable[float | None]) -> float | None:
    return max(filter(None, times), default=None)


def _total(amounts: Iterable[float | None]) -> float | None:
    listed = list(amounts)
    return None if None in listed or not listed else sum(filter(None, listed))


def _is_table(log: Log) -> bool:
    return log.has(_HEADER) or log.has(_ROW.replace(r"[A-Za-z][\w:/]*", "Running|Pending|Completed"))


def _read_table(log: Log) -> Iterator[Rows]:
    """The plain table tells only how many pods wait."""
    listings = Listings(log)
    counts = [pl.DataFrame(schema={"listing": pl.Int64, "queue": pl.String, "pending_jobs": pl.Float64})]
    for chunk in log.chunks():
        is_header = TEXT.str.contains(_HEADER)
        lines = listings.label(written_lines(chunk), is_header).filter(~is_header)
        pods = lines.with_columns(TEXT.str.extract_groups(_ROW).struct.unnest())
        pods = log.keep(pods, pl.col("status").is_not_null(), "is not a row of kubectl get pods")
        waits = pl.col("status").str.contains("(?i)^(pending|schedulinggated)$").cast(pl.Float64)
        counts.append(pods.group_by("listing", "queue").agg(pending_jobs=waits.sum()))
    yield listings.pool_samples(pl.concat(counts).group_by("listing", "queue").sum(), complete=True)
    log.warn(f"a pod table shows no GPUs or times, so only its Pending count was taken. Use: {_recipes.PODS}")


PODS = Format(
    "k8s-pods", "Jobs", "Kubernetes pods, workloads and PodGroups", _recipes.PODS, _is_json, _read_json
)
POD_TABLE = Format("k8s-pod-table", "Jobs", "Pending pods only", _recipes.POD_TABLE, _is_table, _read_table)
