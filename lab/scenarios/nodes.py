"""Faults between the nodes of a job."""

from grpo_trace.demo.expected import Expected
from lab.cluster import TwoNodes
from lab.ray_job import ray_job
from lab.scenario import Scenario, torchrun

FAMILIES: dict[str, tuple[Scenario, ...]] = {
    "Nodes": (
        Scenario(
            "third-node-missing",
            "two nodes of three have started",
            torchrun("node_greeting"),
            Expected("stall", "rendezvous_incomplete", (), None, ("Of 3 nodes, 2 have", "Node rank 2 has not")),
            nodes=TwoNodes(nodes=3),
        ),
        Scenario(
            "duplicate-node-rank",
            "NODE_RANK is 0 on both nodes",
            torchrun("node_greeting"),
            Expected("config", "duplicate_node_rank", (), None, ("node-0, node-1", "NODE_RANK")),
            needs=("root",),
            nodes=TwoNodes(is_apart=True, node_ranks=(0, 0)),
        ),
        Scenario(
            "unequal-nodes",
            "one node has a rank fewer, and the script multiplies",
            torchrun("node_arithmetic", ranks=3),
            Expected("stall", "ranks_per_node_differ", (), None, ("is 1 rank", "are 2 ranks", "NPROC_PER_NODE")),
            nodes=TwoNodes(),
        ),
        Scenario(
            "node-vanishes",
            "every process of a node is killed at once",
            torchrun("node_at_work"),
            Expected("crash", "node_vanished", (1,), None, ("node-1 disappeared", "scheduler")),
            needs=("root",),
            nodes=TwoNodes(is_apart=True, failures=("killed",)),
        ),
        Scenario(
            "node-loses-power",
            "a node falls silent, without even closing its connections",
            torchrun("node_at_work"),
            Expected("stall", "node_unreachable", (1,), None, ("node-1 stopped answering", "Not sure whether")),
            needs=("root",),
            nodes=TwoNodes(is_apart=True, shares_run_dir=True, failures=("cut", "killed")),
        ),
        Scenario(
            "link-cut",
            "the link to a node is cut, and the shared file system is not",
            torchrun("node_at_work"),
            Expected("stall", "link_cut", (1,), None, ("link to node node-1", "machine is up")),
            needs=("root",),
            nodes=TwoNodes(is_apart=True, shares_run_dir=True, failures=("cut",)),
        ),
        Scenario(
            "wrong-interface",
            "the launchers meet, but the ranks offer each other their loopback addresses",
            torchrun("node_greeting"),
            Expected("crash", "transport", (), "init_process_group", ("SOCKET_IFNAME",)),
            needs=("root",),
            nodes=TwoNodes(is_apart=True, interface="lo"),
        ),
        Scenario(
            "ray-second-node-hangs",
            "on a Ray cluster that is already up, the actor on the second node hangs",
            ray_job("ray_on_nodes", "hangs"),
            Expected("stall", "unknown", (1,), "Event().wait()", ("node-1",), role="actor"),
            stall_after=15,
            needs=("ray", "root"),
            nodes=TwoNodes(is_apart=True, is_cluster=True),
        ),
    )
}
