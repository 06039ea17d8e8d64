"""A node of a cluster that outlives its jobs, such as one that `ray start` has started.

The node's supervisor (`main`) stays for as long as the node does. It gives each job an ordinary agent and a run of its
own (`job_run`), and on the head it is the hub of them all. A `grpo-trace` command that starts the node, or drives or
submits a job, stands aside and only prints what those agents say (`command_side`).
"""
