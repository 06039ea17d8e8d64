"""Webhooks.

`events` decides which changes of a finding are worth a message, a payload function words one for its service, and a
`Courier` per URL delivers it. `url` imports only the standard library, because the launcher uses it before the job.
"""
