"""A run's description in words, for reports and webhooks."""

from grpo_trace.i18n import tr
from grpo_trace_model.description import Description


def labelled_facts(description: Description) -> dict[str, str]:
    """Those that are known."""
    return {tr(f"label.{name}"): text for name, text in facts(description).items()}


def facts(description: Description) -> dict[str, str]:
    texts = {
        "name": description.name,
        "model": description.model,
        "dataset": description.dataset,
        "output_dir": description.output_dir,
        "settings": ", ".join(f"{name}={value}" for name, value in description.settings.items()),
    }
    return {name: text for name, text in texts.items() if text}
