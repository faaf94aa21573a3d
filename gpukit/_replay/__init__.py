"""An event-driven replay of a batch scheduler. Pure: arrays in, start times out."""

from gpukit._replay.model import POLICIES, Cluster, Nodes, Policy, Spells, Workload
from gpukit._replay.simulate import simulate

__all__ = ["POLICIES", "Cluster", "Nodes", "Policy", "Spells", "Workload", "simulate"]
