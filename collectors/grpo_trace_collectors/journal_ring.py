"""Takes the new messages out of a copy of a journal's ring."""

from binascii import crc32

from grpo_trace_probe.layout import CELL, MESSAGE

_NO_SEQUENCE_REACHES = 1 << 56


class RingReader:
    def __init__(self, cursor: int) -> None:
        self.cursor = cursor
        self._last_written = 0
        # Cells that were taken and not yet written. They must not hold back later messages: their thread may be
        # waiting for the GIL behind one that hangs.
        self._gaps: list[range] = []

    def is_behind(self, last_written: int) -> bool:
        changed = last_written != self._last_written
        self._last_written = last_written
        return changed

    def take(self, ring: bytes, first: int, cells: int) -> tuple[list[bytes], int]:
        """The unread messages, oldest first, and how many cells were overwritten before they could be read."""
        self.cursor = max(self.cursor, first)
        oldest = self._gaps[0].start if self._gaps else self.cursor
        numbers = memoryview(ring).cast("Q")[: cells * CELL // 8 : CELL // 8].tolist()
        candidates = [(number, cell) for cell, number in enumerate(numbers) if oldest <= number < _NO_SEQUENCE_REACHES]
        messages = []
        for number, cell in sorted(candidates):
            if number >= self.cursor or any(number in gap for gap in self._gaps):
                _, length, checksum = MESSAGE.unpack_from(ring, cell * CELL)
                start = cell * CELL + MESSAGE.size
                message = ring[start : start + length]
                if message and crc32(message, number & 0xFFFFFFFF) == checksum:
                    messages.append(message)
                    self._mark_read(number, number + (MESSAGE.size + length + CELL - 1) // CELL)
        lost = [gap for gap in self._gaps if gap.start < self.cursor - cells]
        self._gaps = self._gaps[len(lost) :]
        return messages, sum(map(len, lost))

    def _mark_read(self, start: int, end: int) -> None:
        if start < self.cursor:
            sides = (
                (range(gap.start, min(gap.stop, start)), range(max(gap.start, end), gap.stop)) for gap in self._gaps
            )
            self._gaps = [side for pair in sides for side in pair if side]
            return
        if start > self.cursor:
            self._gaps.append(range(self.cursor, start))
        self.cursor = end
