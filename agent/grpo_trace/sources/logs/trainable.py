"""The counts of trainable parameters that a trainer's banner or an adapter prints."""

import re
from collections import deque

_MARKER = "rainable param"
# Number of trainable parameters = 0; trainable params: 0 || all params: 9; Trainable parameters = 0 of 9
_COUNT = re.compile(r"(?<![\w-])(?<!non )trainable param(?:eter)?s ?[=:] {0,8}(\d[\d,.]{0,30})", re.IGNORECASE)
_KEPT = 64


class TrainableCounts:
    def __init__(self) -> None:
        self._found: deque[tuple[int, bool]] = deque(maxlen=_KEPT)
        """The position of each, and whether it is 0."""

    def read(self, block: str, position: int) -> None:
        for count in _COUNT.finditer(block) if _MARKER in block else ():
            self._found.append((position + count.start(), count[1].rstrip(",.") == "0"))

    def is_zero_at(self, position: int) -> bool:
        """A model that is loaded after the training, for inference, is frozen too."""
        return next((is_zero for at, is_zero in reversed(self._found) if at < position), False)
