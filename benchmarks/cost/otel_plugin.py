"""OpenTelemetry's SDK inside the rank, set up as its manual says, with a span for each phase that we trace."""

import sys

from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

provider = TracerProvider()
provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
trace.set_tracer_provider(provider)
tracer = trace.get_tracer("training")

if "swift" in sys.modules:
    from accelerate import Accelerator
    from accelerate.optimizer import AcceleratedOptimizer
    from swift.rewards import orms
    from swift.rlhf_trainers.grpo_trainer import GRPOTrainer

    for owner, method, name in (
        (GRPOTrainer, "training_step", "step"),
        (GRPOTrainer, "get_batch_samples", "dataset"),
        (GRPOTrainer, "_generate_completions", "rollout"),
        (GRPOTrainer, "_compute_rewards_per_func", "reward"),
        (orms["lab_letters"], "__call__", "Letters"),
        (GRPOTrainer, "_get_per_token_logps_and_entropies", "logprobs"),
        (GRPOTrainer, "compute_loss", "forward"),
        (Accelerator, "backward", "backward"),
        (AcceleratedOptimizer, "step", "optimizer"),
        (GRPOTrainer, "log", "log"),
    ):
        setattr(owner, method, tracer.start_as_current_span(name)(getattr(owner, method)))
