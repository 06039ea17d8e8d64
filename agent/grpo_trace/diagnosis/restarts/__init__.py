"""`--restarts`, without its I/O: whether a restart can help, the decision, and the orders to the nodes."""
