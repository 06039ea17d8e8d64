"""Answers, on request, what only the inside of a process can tell. It runs no code of the job's."""
