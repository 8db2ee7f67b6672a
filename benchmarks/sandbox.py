"""Scoring MBPP's reference answers in the sandbox, beside starting a bare `python -I -S` for each, with no isolation.

Both take the same number of answers at a time, and run the same three tests. The sandbox's time includes its start.
"""

import json
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from fleet_node.tasks import load_task, testing
from fleet_node.tasks.task import scorer_count

MBPP = Path(sys.argv[1] if sys.argv[1:] else "../shared/data/mbpp/mbpp.jsonl")
ROUNDS = 3


def in_the_sandbox(rows: list[dict]) -> list[bool]:
    testing.assertion.cache_clear()
    task = load_task("code")
    pairs = [(task.from_row(row), f"```python\n{row['code']}\n```") for row in rows]
    for pair in pairs:
        task.anticipate(*pair)
    return [task.score(problem, [text]) == [1] for problem, text in pairs]


def in_bare_pythons(rows: list[dict]) -> list[bool]:
    def passes(row: dict) -> bool:
        source = "\n".join([row["code"], row["test_setup_code"], *row["test_list"]])
        return not subprocess.run([sys.executable, "-I", "-S", "-c", source], capture_output=True).returncode

    with ThreadPoolExecutor(scorer_count()) as threads:
        return list(threads.map(passes, rows))


def main() -> None:
    if not MBPP.exists():
        sys.exit(f"{MBPP} is missing; it is MBPP's mbpp.jsonl")
    every = [json.loads(line) for line in MBPP.read_text().splitlines()]
    # One answer computes for two seconds wherever it runs, which is as long as the sandbox takes for all the rest.
    sets = {"throughput": [row for row in every if row["task_id"] != 123], "throughput_with_slowest": every}
    ratios = {}
    for name, rows in sets.items():
        seconds = {in_the_sandbox: 0.0, in_bare_pythons: 0.0}
        for way in [*seconds] * ROUNDS:
            began = time.perf_counter()
            assert all(way(rows))
            seconds[way] += time.perf_counter() - began
        print(name, *(f"{way.__name__}={len(rows) * ROUNDS / took:.0f}/s" for way, took in seconds.items()))
        ratios[name] = round(seconds[in_bare_pythons] / seconds[in_the_sandbox], 2)
    print(json.dumps({"ratios": ratios}))


if __name__ == "__main__":
    main()
