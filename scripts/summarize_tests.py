"""Adds up the JUnit reports of scripts/test. Exits with 1 if anything failed."""

import argparse
import sys
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Literal
from xml.etree import ElementTree

NAMES_SHOWN = 5


@dataclass(frozen=True)
class Case:
    name: str
    outcome: Literal["passed", "failed", "skipped"]
    reason: str = ""


def case_of(element: ElementTree.Element) -> Case:
    name, group = element.get("name", ""), element.get("classname", "")
    if group not in ("", name):
        name = f"{group}.{name}"
    if element.find("failure") is not None or element.find("error") is not None:
        return Case(name, "failed")
    if (skip := element.find("skipped")) is not None:
        # GoogleTest puts the place on a line before the reason, and pytest gives the reason for
        # skipping a whole module only in the element's text.
        message = skip.get("message", "")
        if message == "Unable to find executable":  # CTest files this under skipped
            return Case(name, "failed")
        text = (skip.text or "") if message == "collection skipped" else message
        return Case(name, "skipped", text.strip().rpartition("\n")[2] or "no reason given")
    if element.get("status") in ("notrun", "disabled"):
        return Case(name, "skipped", "disabled")
    return Case(name, "passed")


def read_report(report: Path) -> list[Case]:
    try:
        return [case_of(element) for element in ElementTree.parse(report).iter("testcase")]
    except (OSError, ElementTree.ParseError):
        return []


def with_crash(cases: list[Case], name: str, failed: bool) -> list[Case]:
    """A program can fail without reporting a failed test."""
    if failed and all(case.outcome != "failed" for case in cases):
        return [*cases, Case(name, "failed")]
    return cases


def read_suite(reports: Path, name: str, status: int) -> list[Case]:
    """CTest reports whole programs; each is replaced by the tests in its own report."""
    cases = []
    for case in read_report(reports / f"{name}.xml"):
        inner = read_report(reports / "programs" / f"{case.name}.xml") if name == "ctest" else []
        cases += with_crash(inner, case.name, case.outcome == "failed") if inner else [case]
    return with_crash(cases, f"{name} (exit status {status})", status != 0 or not cases)


def print_skipped(cases: list[Case]) -> None:
    names_by_reason = defaultdict(list)
    for case in cases:
        if case.outcome == "skipped":
            names_by_reason[case.reason].append(case.name)
    for reason, names in names_by_reason.items():
        print(f"Skipped {len(names)}: {reason}")
        for name in names[:NAMES_SHOWN]:
            print(f"    {name}")
        if len(names) > NAMES_SHOWN:
            print(f"    and {len(names) - NAMES_SHOWN} more")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("reports", type=Path)
    parser.add_argument("--suite", nargs=2, action="append", default=[], metavar=("NAME", "EXIT"))
    parser.add_argument("--skipped", nargs=2, action="append", default=[], metavar=("NAME", "WHY"))
    arguments = parser.parse_args()

    cases = [Case(name, "skipped", reason) for name, reason in arguments.skipped]
    for name, status in arguments.suite:
        cases += read_suite(arguments.reports, name, int(status))
    print()
    print_skipped(cases)
    for case in cases:
        if case.outcome == "failed":
            print(f"Failed: {case.name}")
    counts = Counter(case.outcome for case in cases)
    print(f"{counts['passed']} passed, {counts['failed']} failed, {counts['skipped']} skipped")
    return 1 if counts["failed"] else 0


if __name__ == "__main__":
    sys.exit(main())
