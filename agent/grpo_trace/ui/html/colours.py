"""A colour for each phase, which no other phase on the page has."""

import cmath
import math
from collections.abc import Iterable, Iterator
from itertools import product
from typing import NamedTuple

from grpo_trace_model.phases import BETWEEN_PHASES, IDLE, SHUTDOWN


class Colour(NamedTuple):
    """In OKLCH, where equal lightness looks equally light whatever the hue."""

    on_light: float
    on_dark: float
    """Its lightness in each theme."""
    chroma: float
    hue: float

    def distance_to(self, other: "Colour") -> float:
        """In the theme in which they look most alike."""
        lightness = min(abs(self.on_light - other.on_light), abs(self.on_dark - other.on_dark))
        return math.hypot(lightness, abs(self._tint - other._tint))

    @property
    def _tint(self) -> complex:
        return cmath.rect(self.chroma, math.radians(self.hue))

    @property
    def css(self) -> str:
        light, dark = (f"oklch({lightness} {self.chroma} {self.hue})" for lightness in (self.on_light, self.on_dark))
        ink = "light-dark(#fff, #10151d)" if self.on_light < _DARK_INK_FROM else "#10151d"
        return f"--hue: light-dark({light}, {dark}); --ink: {ink};"


# Each has a contrast of 3 to the card, and of 4.5 to its ink.
_BRIGHT, _MEDIUM, _DEEP = (0.645, 0.76), (0.52, 0.64), (0.40, 0.88)
_DARK_INK_FROM = 0.6
_BLUE, _CYAN, _GREEN, _OLIVE, _AMBER, _RED, _PINK, _VIOLET = 258, 200, 148, 110, 70, 28, 350, 305

_KNOWN = {
    "rollout": Colour(*_BRIGHT, 0.16, _BLUE),
    "reward": Colour(0.665, 0.79, 0.15, _AMBER),
    "logprobs": Colour(*_BRIGHT, 0.11, _CYAN),
    "forward": Colour(*_MEDIUM, 0.10, _CYAN),
    "backward": Colour(*_BRIGHT, 0.17, _GREEN),
    "optimizer": Colour(*_DEEP, 0.12, _OLIVE),
    "update": Colour(*_MEDIUM, 0.15, _GREEN),
    "weight_sync": Colour(*_BRIGHT, 0.17, _VIOLET),
    "offload": Colour(*_DEEP, 0.12, _BLUE),
    "tool": Colour(*_BRIGHT, 0.17, _PINK),
    "resample": Colour(*_BRIGHT, 0.17, _RED),
    "dataset": Colour(*_MEDIUM, 0.11, _AMBER),
    "evaluate": Colour(*_MEDIUM, 0.19, _VIOLET),
    "checkpoint": Colour(*_MEDIUM, 0.18, _PINK),
    "log": Colour(*_DEEP, 0.10, _RED),
    "model_load": Colour(*_MEDIUM, 0.17, _BLUE),
    "resume": Colour(*_DEEP, 0.10, 170),
    "rendezvous": Colour(*_MEDIUM, 0.17, _RED),
    "plugin_import": Colour(*_DEEP, 0.14, 325),
    "startup": Colour(0.52, 0.67, 0.02, _BLUE),
    SHUTDOWN: Colour(0.36, 0.80, 0.02, _BLUE),
    BETWEEN_PHASES: Colour(0.655, 0.54, 0.01, _BLUE),
    IDLE: Colour(0.92, 0.32, 0.01, _BLUE),
}
# Dim on purpose, so that work stands out.
_DIM_INKS = {BETWEEN_PHASES: "light-dark(#10151d, #fff)", IDLE: "var(--text)"}


class PhaseColours:
    def __init__(self, phases: Iterable[str]) -> None:
        names = dict.fromkeys((*phases, BETWEEN_PHASES, IDLE))
        spare = _spare_colours([_KNOWN[name] for name in names if name in _KNOWN])
        self._colours = {name: _KNOWN.get(name) or next(spare) for name in names}
        self._classes = {name: f"phase-{number}" for number, name in enumerate(names)}

    def class_of(self, phase: str) -> str:
        """The timeline counts a phase beyond its limit as time between phases."""
        return self._classes.get(phase, self._classes[BETWEEN_PHASES])

    def style(self) -> str:
        rules = []
        for name, colour in self._colours.items():
            ink = f" --ink: {_DIM_INKS[name]};" if name in _DIM_INKS else ""
            rules.append(f".{self._classes[name]} {{ {colour.css}{ink} }}\n")
        return "".join(rules)


def _spare_colours(taken: list[Colour]) -> Iterator[Colour]:
    """For the user's own marks: each time the one that is least like any colour on the page."""
    choices = product((_BRIGHT, _MEDIUM, _DEEP), (0.06, 0.11), range(0, 360, 15))
    colours = [Colour(*lightness, chroma, hue) for lightness, chroma, hue in choices]
    distances = {colour: min(map(colour.distance_to, taken)) for colour in colours}
    while True:
        chosen = max(distances, key=distances.__getitem__)
        yield chosen
        distances = {colour: min(least, colour.distance_to(chosen)) for colour, least in distances.items()}
