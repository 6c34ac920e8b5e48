"""How far a batch job has come, how fast it goes, and how long it has left."""

from __future__ import annotations

from collections import deque
from collections.abc import Mapping

from tanada.flow.durations import format_duration

TOTAL, SCORED, FAILED = "items_total", "items_scored", "items_failed"  # the names in a run's tally and metrics
_WINDOW_SECONDS = 30


class Pace:
    def __init__(self) -> None:
        self._points: deque[tuple[float, float]] = deque()

    def line(self, counts: Mapping[str, float], now: float) -> str:
        """Empty if there is nothing to count. The rate starts from the first progress, so it leaves out start-up."""
        total, failed = int(counts.get(TOTAL, 0)), int(counts.get(FAILED, 0))
        done = min(total, int(counts.get(SCORED, 0)) + failed)
        if not total:
            return ""
        if done and (not self._points or self._points[-1][1] != done):
            self._points.append((now, done))
        while len(self._points) > 2 and now - self._points[1][0] > _WINDOW_SECONDS:
            self._points.popleft()
        parts = [f"{done:,} of {total:,} ({done / total:.0%})", *[f"{failed:,} failed"] * bool(failed)]
        if len(self._points) > 1 and (rate := (done - self._points[0][1]) / (now - self._points[0][0] or 1)) > 0:
            parts.append(f"{rate:,.0f}/s" if rate >= 10 else f"{rate:.2g}/s")
            parts += [f"{format_duration((total - done) / rate)} left"] * (done < total)
        return ", ".join(parts)
