"""`fleet task score`: each row's completion, scored as a node would score it alone."""

import json

from fleet_node.contract.jobs import Score, Scoring
from fleet_node.results import jobs
from fleet_node.tasks import load_task, rows
from fleet_node.tasks.listed import Dropped
from fleet_node.tasks.task import RIGHT, BadTask, Problem, Task

_AHEAD = 1024


def _read(task: Task, job: Scoring) -> list[tuple[Problem, str]]:
    pairs = []
    for where, row in rows.of_file(job.file, ["completion"]):
        try:
            completion = rows.field(row, ["completion"])
            pairs.append((task.from_row(row), completion if isinstance(completion, str) else rows.text_of(completion)))
        except Dropped as reason:
            raise BadTask(f"{where}: training would drop this row as {reason}") from None
        except BadTask as error:
            raise BadTask(f"{where}: {error}") from error
    return pairs


def score(job: Scoring, say: jobs.Say) -> str:
    task = load_task(job.task)
    pairs, scores = _read(task, job), []
    for start in range(0, len(pairs), _AHEAD):
        say(f"scoring rows {start + 1} to {min(start + _AHEAD, len(pairs))} of {len(pairs)}")
        for problem, completion in pairs[start : start + _AHEAD]:
            task.anticipate(problem, completion)
        scores += [task.score(problem, [completion])[0] for problem, completion in pairs[start : start + _AHEAD]]
    return json.dumps([Score(reward=reward, correct=reward >= RIGHT).model_dump() for reward in scores])


if __name__ == "__main__":
    jobs.serve(Scoring, score, BadTask)
