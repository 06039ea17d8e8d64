"""What a rank was started with, less what rightly differs between ranks and nodes."""

import re
from dataclasses import dataclass
from functools import lru_cache
from itertools import takewhile

from msgspec.structs import replace

from grpo_trace.frameworks.settings import parse_flags
from grpo_trace_model.consistency import Configured
from grpo_trace_probe.secret_names import is_secret_name

_OWN = re.compile(
    r"((local|node|global|machine|group|dist|process)_?)?(rank|index)|local_world_size|nproc_per_node|run_name"
    r"|(.*[_.])?(dir|folder|host|hostname|addr|address|port|url|device|devices|device_map|gpu|gpus|ids?|node)"
    r"|(.*[_.])?(log|output|out|result|save|cache)(_?(file|path))?|(max_memory|device_map)\..*|disable_tqdm|log_level"
)


@dataclass(frozen=True)
class Profile:
    values: tuple[tuple[str, str], ...]
    repeated: tuple[tuple[str, tuple[str, ...]], ...]
    packages: tuple[tuple[str, str], ...]
    is_alone: bool


def without_own_values(configured: Configured) -> Configured:
    """It has the same profile, and is the same on all ranks that agree."""
    settings = ((name, "" if _is_a_ranks_own(name) else value) for name, value in configured.settings)
    return replace(configured, settings=tuple(settings))


@lru_cache(maxsize=4)
def profile_of(configured: Configured) -> Profile:
    settings, flags = dict(configured.settings), parse_flags(configured.arguments)
    leading = (word.partition("=") for word in takewhile(lambda word: word[:2] != "--", configured.arguments))
    values = {name: value for name, equals, value in leading if equals}
    values |= {name: given[-1] for name, given in flags.items()} | settings
    typed = {name: given[1:] for name, given in flags.items()} if configured.has_config_file else flags
    return Profile(
        tuple((name, value) for name, value in values.items() if not _is_a_ranks_own(name)),
        # A script's own parser may collect the values of a flag.
        tuple(
            (name, tuple(given))
            for name, given in typed.items()
            if len(given) > 1 and (name in settings or (settings and is_secret_name(name)))
        ),
        configured.packages,
        configured.is_alone,
    )


@lru_cache(maxsize=4096)
def _is_a_ranks_own(name: str) -> bool:
    return bool(_OWN.fullmatch(name))
