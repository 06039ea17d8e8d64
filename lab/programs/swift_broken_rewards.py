"""An ms-swift plugin that registers the functions of `broken_rewards` under their own names."""

import inspect
from typing import Any

import broken_rewards

try:
    from swift.rewards import orms
except ImportError:  # ms-swift 3
    from swift.plugin import orms


def _factory(function: Any) -> Any:
    """ms-swift makes each reward by calling what is registered."""
    return lambda **_: function


for name, member in inspect.getmembers(broken_rewards, inspect.isfunction):
    orms[name] = _factory(member)
