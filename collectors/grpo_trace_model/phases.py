"""The names under which every report and export shows time that is in none of a trainer's phases."""

BETWEEN_PHASES = "other"
IDLE = "idle"
"""A worker's time with no call to run."""
SHUTDOWN = "shutdown"
