"""A process's name, and the Slurm job or pod that it belongs to."""

import re
from pathlib import Path

from gpukit._collect import Row

# cgroup v1: /slurm/uid_1000/job_42/step_0; v2: /system.slice/slurmstepd.scope/job_42/step_0/user/task_0
_JOB_GROUP = re.compile(r"slurm.*/job_(\d+)(?:/|$)", re.MULTILINE)
# cgroupfs: /kubepods/burstable/pod<UID>/; systemd: /kubepods-burstable-pod<UID with underscores>.slice/
_POD_GROUP = re.compile(r"[/-]pod([0-9a-f]{8}(?:[-_][0-9a-f]{4}){3}[-_][0-9a-f]{12})")
_JOB_VARIABLE = re.compile(r"(?:^|\0)SLURM_JOB_?ID=(\d+)(?:\0|$)")


def describe(pid: int, proc: Path = Path("/proc")) -> Row:
    """Anyone may read a process's cgroups; its environment, only its user and root."""
    folder = proc / str(pid)
    groups = read_or_empty(folder / "cgroup")
    job = _JOB_GROUP.search(groups) or _JOB_VARIABLE.search(read_or_empty(folder / "environ"))
    pod = _POD_GROUP.search(groups)
    return {
        "command": read_or_empty(folder / "comm").strip() or None,  # never the arguments, which may be secret
        "job_id": job and job[1],
        "pod_uid": pod and pod[1].replace("_", "-"),
    }


def read_or_empty(path: Path) -> str:
    try:
        return path.read_bytes().decode(errors="replace")
    except OSError:
        return ""
