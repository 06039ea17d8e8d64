"""Runs inside every Python process of the job. It records; it never judges, exports or waits.

`boot/sitecustomize.py` calls `start`. As the job imports a framework, `imports` applies that framework's table of
`hooks`, which write `calls` and `notes` to the process's `journal`. Only the standard library is used, and as little of
it as possible, since every Python process pays for what is imported here. Importing a module changes nothing.
"""
