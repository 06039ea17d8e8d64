"""The files by which the probe and the supervisors of a cluster's node find each other.

A mark is a link among the journals, named by a pid and the mark's suffix.
"""

INNER_SUPERVISOR_MARK = ".front"
"""Something else watches this process and its descendants. An inner `grpo-trace` of any release leaves one."""
NODE_MARK = ".node"
"""The process starts a node. It leads to the node's private folder."""
DRIVER_MARK = ".driver"
"""The process drives a job on this node. It holds the job's id."""
HANDED_OVER_MARK = ".handed"
"""The node watches a job for a `grpo-trace` command. There is one on each side, and it leads to the other."""
SUBMITTED_MARK = ".submitted"
"""The process has submitted a job. It holds the submission's id."""

NODE_FILE = "cluster-node.json"
"""In the node's private folder."""
SUPERVISOR_LINK = "supervisor"
"""Among the node's journals. It holds the pid of the node's supervisor."""
NAMESPACE_LINK = "pid-namespace"
"""Among the node's journals. It names the namespace in which the node's pids hold."""
