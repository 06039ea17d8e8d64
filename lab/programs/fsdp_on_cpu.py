"""An ms-swift plugin that lets accelerate use FSDP2 on gloo. By itself it does so only on an accelerator."""

from typing import Any

import torch
from accelerate.state import AcceleratorState
from accelerate.utils import DistributedType

_init = AcceleratorState.__init__


def init(state: Any, *args: Any, fsdp_plugin: Any = None, **kwargs: Any) -> None:
    """All instances share one dict, and each new one resets its type."""
    _init(state, *args, fsdp_plugin=fsdp_plugin, **kwargs)
    if plugin := fsdp_plugin or vars(state).get("fsdp_plugin"):
        state.distributed_type, state.fsdp_plugin = DistributedType.FSDP, plugin


AcceleratorState.__init__ = init
# Without vLLM, ms-swift samples in inference mode, and FSDP2 cannot gather again into weights that were made there.
torch.inference_mode.__enter__, torch.inference_mode.__exit__ = torch.no_grad.__enter__, torch.no_grad.__exit__
