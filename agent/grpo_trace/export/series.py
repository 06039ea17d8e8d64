"""Two things that the SDK's instruments lack: gauges that can be withdrawn, and a limit on a label's values."""

from collections.abc import Mapping

from opentelemetry.metrics import CallbackOptions, Meter, Observation

Labels = Mapping[str, str | int]


class Gauge:
    """Repeats each series' last value at every export. The SDK's own gauge falls silent, as a hung job does."""

    def __init__(self, meter: Meter, name: str, unit: str, description: str) -> None:
        self._values: dict[tuple[tuple[str, str | int], ...], float] = {}
        meter.create_observable_gauge(name, [self._read], unit, description)

    def set(self, value: float | None, labels: Labels) -> None:
        """None withdraws the series."""
        key = tuple(labels.items())
        if value is None:
            self._values.pop(key, None)
        else:
            self._values[key] = value

    def _read(self, _: CallbackOptions) -> list[Observation]:
        # Called on the SDK's thread, hence the copy.
        return [Observation(value, dict(key)) for key, value in self._values.copy().items()]


class FirstFew:
    """Admits the first values of a label that the job chooses, such as a server's name."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._admitted: set[object] = set()

    def admits(self, value: object) -> bool:
        if len(self._admitted) < self._limit:
            self._admitted.add(value)
        return value in self._admitted
