"""A bar on a terminal or in a notebook, and plain log lines elsewhere."""

import logging
import sys
import time
from typing import Any, Self

log = logging.getLogger(__name__)
QUIET_SECONDS = 0.5
LOG_SECONDS = 10.0


def time_left(seconds: float | None) -> str:
    if seconds is None or seconds < 1:
        return ""
    return f"about {seconds:.0f} s left" if seconds < 90 else f"about {seconds / 60:.0f} min left"


class Progress:
    """Shows nothing for work that is over at once, and logs no line twice. `of` tells one job's from another's."""

    def __init__(self, of: str = "") -> None:
        self._of = of
        self._said: set[tuple[str, ...]] = set()
        self._began = self._logged = time.monotonic()
        self._stage = ""
        self._bar: Any = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.stop()

    def show(self, stage: str, done: int = 0, total: int = 0, seconds_left: float | None = None) -> None:
        now = time.monotonic()
        if now - self._began < QUIET_SECONDS:
            return
        if sys.stderr.isatty() or "ipykernel" in sys.modules:
            self._draw(stage, done, total, time_left(seconds_left))
        elif stage != self._stage or now - self._logged > LOG_SECONDS:
            news = (stage, f"{done / total:.0%}" if total else "")
            if stage and news not in self._said:
                log.info(
                    "%s%s", self._of and f"{self._of}: ", ", ".join(filter(None, [*news, time_left(seconds_left)]))
                )
                self._said.add(news)
                self._logged = now
        self._stage = stage

    def _draw(self, stage: str, done: int, total: int, left: str) -> None:
        if self._bar is None:
            from rich import console, progress

            text = progress.TextColumn("{task.description}", markup=False)
            columns = (text, progress.BarColumn(), progress.TaskProgressColumn(), "{task.fields[left]}")
            self._bar = progress.Progress(*columns, console=console.Console(stderr=True), transient=True)
            self._bar.start()
        if stage != self._stage:
            for task in self._bar.task_ids:
                self._bar.remove_task(task)
            self._bar.add_task(stage, total=total or None, left=left)
        self._bar.update(self._bar.task_ids[0], completed=done, left=left)
