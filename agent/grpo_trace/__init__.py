"""Tracing and hang detection for distributed RL training. The public interface is the `grpo-trace` command."""

__version__ = "0.1.0"
