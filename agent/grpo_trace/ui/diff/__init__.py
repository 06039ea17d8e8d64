"""`grpo-trace diff`: what has changed from run A to run B."""
