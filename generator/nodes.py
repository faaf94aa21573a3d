"""The nodes of one pool: what is free on each, and where a job goes."""

from collections.abc import Collection
from dataclasses import dataclass, field
from operator import itemgetter

from generator.model import Attempt, Pool


@dataclass(eq=False)
class Node:
    host: str
    free_gpus: list[int]
    free_cores: int
    up: bool = True
    running: dict[Attempt, int] = field(default_factory=dict)  # to when its limit expires, soonest first

    def ready_at(self, gpus: int, cores: int, now: int) -> int:
        """When that much will be free here, if every job runs to its limit."""
        free_gpus, free_cores = len(self.free_gpus), self.free_cores
        for attempt, expiry in self.running.items():
            if free_gpus >= gpus and free_cores >= cores:
                break
            free_gpus += attempt.gpus_per_node
            free_cores += attempt.cores_per_node
            now = expiry
        return now


class Nodes:
    def __init__(self, pool: Pool) -> None:
        self.by_host = {host: Node(host, list(range(pool.gpus_per_node)), pool.cores) for host in pool.hosts}
        self._direction = 1 if pool.placement == "pack" else -1

    def with_room(self) -> list[Node]:
        """The nodes that have a GPU to give, in the order in which they are tried."""
        nodes = [node for node in self.by_host.values() if node.up and node.free_gpus]
        return sorted(nodes, key=lambda node: self._direction * len(node.free_gpus))

    def reserve(self, attempt: Attempt, now: int) -> tuple[int, Collection[Node]] | None:
        """The earliest start that time limits guarantee, and the nodes to hold for it."""
        gpus, cores, count = attempt.gpus_per_node, attempt.cores_per_node, attempt.job.program.nodes
        ready = {node: node.ready_at(gpus, cores, now) for node in self.by_host.values() if node.up}
        first = sorted(ready, key=ready.__getitem__)[:count]
        return (ready[first[-1]], set(first)) if len(first) == count else None

    def occupy(self, attempt: Attempt, nodes: list[Node], now: int) -> None:
        gpus = attempt.gpus_per_node
        for node in nodes:
            attempt.devices[node.host], node.free_gpus = node.free_gpus[:gpus], node.free_gpus[gpus:]
            node.free_cores -= attempt.cores_per_node
            node.running[attempt] = now + attempt.limit_s
            node.running = dict(sorted(node.running.items(), key=itemgetter(1)))

    def release(self, attempt: Attempt) -> None:
        for host, devices in attempt.devices.items():
            node = self.by_host[host]
            node.free_gpus = sorted(node.free_gpus + devices)
            node.free_cores += attempt.cores_per_node
            del node.running[attempt]


def choose(attempt: Attempt, candidates: list[Node], barred: Collection[Node]) -> list[Node] | None:
    gpus, cores, count = attempt.gpus_per_node, attempt.cores_per_node, attempt.job.program.nodes
    fit = [n for n in candidates if len(n.free_gpus) >= gpus and n.free_cores >= cores and n not in barred]
    return fit[:count] if len(fit) >= count else None
