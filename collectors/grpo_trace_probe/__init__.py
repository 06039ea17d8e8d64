"""Runs inside every Python process of the job."""
