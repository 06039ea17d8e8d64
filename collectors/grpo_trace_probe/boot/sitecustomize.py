"""Starts the probe, then gives way to the user's own sitecustomize. Any Python, however old, must get through this."""

import os
import sys

_boot = os.path.dirname(os.path.abspath(__file__))
sys.path[:] = [_entry for _entry in sys.path if os.path.abspath(_entry) != _boot]

if sys.hexversion >= 0x03090000 and os.environ.get("GRPO_TRACE_JOURNALS") and "grpo_trace_probe" not in sys.modules:
    try:
        _package = type(sys)("grpo_trace_probe")
        _package.__path__ = [os.path.dirname(_boot)]
        sys.modules["grpo_trace_probe"] = _package
        __import__("grpo_trace_probe.preload", fromlist=["start"]).start()
    except Exception:  # noqa: BLE001 - the agent tells the user of a rank that has no journal
        pass

# Where the user has none this raises the ImportError that `site` expects. Python 2 clears a module that nobody holds.
_this = sys.modules.pop("sitecustomize", None)
__import__("sitecustomize")
