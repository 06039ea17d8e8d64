"""Tracing and hang detection for distributed RL training. No module of this package is a public interface."""

__version__ = "0.1.0"
