"""Says which convolutions ran on convoy, which on PyTorch, and why."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from convoy_torch import _native


class Entry(NamedTuple):
    calls: int
    operation: str
    operands: str
    ran_on: str  # "convoy" or "PyTorch"
    detail: str  # What convoy fused, or why it did not take the call.


class Report:
    """The calls made so far in a `with report()` block. Printing it gives a table."""

    def __init__(self) -> None:
        self._calls: Counter[tuple[str, ...]] = Counter()

    @property
    def entries(self) -> list[Entry]:
        """One for each distinct call, in the order in which they first ran."""
        _collect()
        return [Entry(calls, *line) for line, calls in self._calls.items()]

    @property
    def on_convoy(self) -> int:
        return sum(entry.calls for entry in self.entries if entry.ran_on == "convoy")

    @property
    def on_pytorch(self) -> int:
        return sum(entry.calls for entry in self.entries if entry.ran_on == "PyTorch")

    def __str__(self) -> str:
        if not self.entries:
            return "No convolution reached convoy. Is it enabled?"
        rows = [("calls", "operation", "operands", "ran on", "detail"), *(tuple(map(str, e)) for e in self.entries)]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        return "\n".join([*lines, f"{self.on_convoy} on convoy, {self.on_pytorch} on PyTorch"])


_open_reports: list[Report] = []


def _collect() -> None:
    lines = [tuple(line) for line in _native.take_journal()]
    for one in _open_reports:
        one._calls.update(lines)


def is_reporting() -> bool:
    return bool(_open_reports)


@contextmanager
def report() -> Iterator[Report]:
    """Records the convolutions that reach convoy in the block, on any thread. That slows each call a little."""
    _collect()
    result = Report()
    _open_reports.append(result)
    _native.set_journal_open(True)
    try:
        yield result
    finally:
        _collect()
        _open_reports.remove(result)
        _native.set_journal_open(is_reporting())
