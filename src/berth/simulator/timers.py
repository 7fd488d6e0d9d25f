"""The controllers' timers, in one heap."""

import heapq
from collections.abc import Iterator

type _Timer[Owner] = tuple[float, int, Owner, str, bool]  # deadline, sequence number, owner, key, background


class Timers[Owner]:
    """Holds at most one timer for each owner and key."""

    def __init__(self) -> None:
        self._heap: list[_Timer[Owner]] = []  # may hold timers that have since been replaced
        self._active: dict[tuple[Owner, str], _Timer[Owner]] = {}
        self._sequence_number = 0
        self.foreground_count = 0  # the number of timers that `Cluster.run_until_idle` waits for

    def set_deadline(self, owner: Owner, key: str, deadline: float | None, *, background: bool = False) -> None:
        if (old := self._active.get((owner, key))) is not None:
            old_deadline, _, _, _, was_background = old
            if old_deadline == deadline and was_background == background:
                return
            del self._active[owner, key]
            self.foreground_count -= not was_background
        if deadline is not None:
            self._sequence_number += 1
            timer = self._active[owner, key] = (deadline, self._sequence_number, owner, key, background)
            self.foreground_count += not background
            heapq.heappush(self._heap, timer)

    def get_deadline(self, owner: Owner, key: str) -> float | None:
        if (timer := self._active.get((owner, key))) is None:
            return None
        deadline, _, _, _, _ = timer
        return deadline

    def get_next_deadline(self) -> float | None:
        while self._heap:
            deadline, _, owner, key, _ = timer = self._heap[0]
            if self._active.get((owner, key)) is timer:
                return deadline
            heapq.heappop(self._heap)
        return None

    def pop_expired(self, now: float) -> Iterator[tuple[Owner, str]]:
        while (deadline := self.get_next_deadline()) is not None and deadline <= now:
            _, _, owner, key, _ = self._heap[0]
            self.set_deadline(owner, key, None)
            yield owner, key

    def copy(self) -> Timers[Owner]:
        duplicate: Timers[Owner] = Timers()
        duplicate._active, duplicate._heap = self._active.copy(), sorted(self._active.values())
        duplicate._sequence_number, duplicate.foreground_count = self._sequence_number, self.foreground_count
        return duplicate
