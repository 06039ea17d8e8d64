"""Who sends: the OpenTelemetry resource of one node's agent."""

from opentelemetry.sdk.resources import OTELResourceDetector, Resource


def node_resource(job_id: str, node: str) -> Resource:
    """Not `Resource.create`, whose optional detectors would add the command line, webhook URLs and all."""
    ours = {
        "service.name": "grpo-trace",
        # Becomes Prometheus's `instance`, which keeps the series of two jobs or nodes apart.
        "service.instance.id": f"{job_id}/{node}",
        "host.name": node,
        "grpo.job.id": job_id,
    }
    return Resource(ours).merge(OTELResourceDetector().detect())
