"""What step_cost.py, start_cost.py and node_cost.py share."""
