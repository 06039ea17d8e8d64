"""English. A summary has no full stop, since it may be set into a longer sentence."""

from grpo_trace.diagnosis.catalogue.en import collectives, deaths, notices, phrases, processes, requests, trends

TEMPLATES = (
    collectives.TEMPLATES
    | deaths.TEMPLATES
    | notices.TEMPLATES
    | phrases.TEMPLATES
    | processes.TEMPLATES
    | requests.TEMPLATES
    | trends.TEMPLATES
)
