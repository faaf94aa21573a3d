"""Job history and capacity, from Slurm, Kubernetes, PBS, LSF and Grid Engine."""

from gpukit._readers.schedulers.slurm import sacct

FORMATS = [sacct.FORMAT]
