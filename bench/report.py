"""Measured rows beside their targets: printed as they come, as a table, and as JSON."""

import json
import sys
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from bench.targets import Basis, Target

COLUMNS = ["Work", "Lockstep", "Peer", "Ceiling", "Result", "Floor", "Aim", "Floor holds"]


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 1000 else f"{value:.1f}"


def in_basis(value: float | None, basis: Basis) -> str:
    if value is None:
        return ""
    return {"ceiling": f"{value:.1%}", "peer": f"{value:.2f}×", "unit": number(value)}[basis]


@dataclass
class Row:
    target: Target
    ours: float | None = None
    peer: float | None = None
    ceiling: float | None = None
    note: str = ""

    def result(self) -> float | None:
        """In the terms of the floor, if all that it needs was measured."""
        base = {"ceiling": self.ceiling, "peer": self.peer, "unit": 1}[self.target.basis]
        return None if self.ours is None or base is None else self.ours / base

    def holds(self) -> bool | None:
        result, floor = self.result(), self.target.floor
        if result is None or floor is None:
            return None
        return result <= floor if self.target.lower_is_better else result >= floor

    def cells(self) -> list[str]:
        target = self.target
        ceiling = "" if self.ceiling is None else number(self.ceiling)
        return [
            target.work,
            "not measured" if self.ours is None else self._figure(self.ours),
            "" if self.peer is None else f"{target.peer} {self._figure(self.peer)}",
            ceiling,
            in_basis(self.result(), target.basis),
            in_basis(target.floor, target.basis),
            in_basis(target.aim, target.aim_basis or target.basis),
            {True: "yes", False: "NO", None: ""}[self.holds()],
        ]

    def _figure(self, value: float) -> str:
        share = f" ({value / self.ceiling:.1%})" if self.ceiling else ""
        return f"{number(value)} {self.target.unit}{share}"


class Report:
    def __init__(self, targets: dict[str, Target], json_path: Path | None) -> None:
        self.rows = {name: Row(target) for name, target in targets.items()}
        self.setting: dict[str, Any] = {"command": sys.argv[1:]}
        self.failures: dict[str, str] = {}
        self._json_path = json_path
        self._began = time.monotonic()
        self._save()

    def say(self, text: str) -> None:
        """Also saves the JSON, so that a run that is cut short loses nothing."""
        print(f"[{time.monotonic() - self._began:4.0f} s] {text}", flush=True)
        self._save()

    def show(self, name: str) -> None:
        row = self.rows[name]
        work, ours, *rest = row.cells()
        named = [f"{c.lower()} {cell}" for c, cell in zip(COLUMNS[2:], rest, strict=True) if cell]
        self.say(f"{work}: " + "; ".join(filter(None, [ours, *named, row.note])))

    @contextmanager
    def attempt(self, step: str) -> Iterator[None]:
        """A step that fails is reported, and costs only the rows that need it."""
        try:
            yield
        except (Exception, SystemExit) as failure:
            expected = isinstance(failure, SystemExit | OSError)
            self.failures[step] = str(failure) if expected else traceback.format_exc()
            self.say(f"FAILED: {step}: {self.failures[step]}")

    def finish(self) -> None:
        """Prints the table in Markdown, and exits with an error if any step failed."""
        table = [COLUMNS, ["---"] * len(COLUMNS), *(row.cells() for row in self.rows.values())]
        print("".join(f"\n| {' | '.join(cells)} |" for cells in table), flush=True)
        self._save()
        if self.failures:
            raise SystemExit(f"failed: {'; '.join(self.failures)}")

    def _save(self) -> None:
        if not self._json_path:
            return
        rows = {
            name: asdict(row) | {"result": row.result(), "floor_holds": row.holds()}
            for name, row in self.rows.items()
        }
        content = self.setting | {"rows": rows, "failures": self.failures}
        self._json_path.write_text(json.dumps(content, indent=2) + "\n")
