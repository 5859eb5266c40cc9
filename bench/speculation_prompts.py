"""A completion whose answer is mostly in its prompt, and one whose answer is new.

Each prompt ends where its answer has begun, since a small model follows that better than an order.
"""

from typing import Any

CODE = '''def read_timetable(path):
    """Returns each ferry's departures, earliest first."""
    table = {}
    with open(path, encoding="utf-8") as file:
        for number, line in enumerate(file, start=1):
            line = line.strip()
            if not line or line.startswith("#"):
                continue
            fields = [field.strip() for field in line.split(",")]
            if len(fields) != 3:
                raise ValueError(f"line {number} should have a ferry, a pier and a time")
            ferry, pier, clock = fields
            hours, minutes = map(int, clock.split(":"))
            table.setdefault(ferry, []).append((60 * hours + minutes, pier))
    for departures in table.values():
        departures.sort()
    return table


def next_departure(table, ferry, now):
    """Returns the minutes to wait and the pier, or None after the last crossing."""
    for time, pier in table.get(ferry, []):
        if time >= now:
            return time - now, pier
    return None
'''

EDIT = f'''Here is a Python module.

```python
{CODE}```

Here is the same module, with the variable `table` renamed to `schedule`.

```python
def read_timetable(path):
    """Returns each ferry's departures, earliest first."""
    schedule = {{}}'''

PROSE = """The keeper of the orchard had never meant to stay. She came for one harvest, to pay off a
debt, and found that nobody else knew which of the old trees still bore fruit. By the second autumn
she had drawn a map of them on the back of a seed catalogue. By the fifth, people walked up from the
village to ask her about frost, grafting and the price of cider, and she was surprised to hear
herself answer. Then one morning in March a letter arrived from the owner's grandson, who"""

# A small model's greedy prose soon goes in circles, which would flatter speculation.
REQUESTS: dict[str, dict[str, Any]] = {
    "ngram-edit": {"prompt": EDIT, "temperature": 0, "stop": ["```"]},
    "ngram-prose": {"prompt": PROSE, "temperature": 0.8, "ignore_eos": True},
}
