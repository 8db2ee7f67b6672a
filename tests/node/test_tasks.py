import functools
import itertools

import pytest

from fleet_node.contract.catalogue import TASKS
from fleet_node.tasks import load_task
from fleet_node.tasks.answers import ends_with_number
from fleet_node.tasks.task import PROBLEM_IDS, problem_id

task = functools.cache(load_task)
GENERATED = [name for name, entry in TASKS.items() if entry.source == "generated"]


@pytest.mark.parametrize("name", GENERATED)
def test_any_id_gives_every_node_the_same_problem(name):
    other = load_task(name)
    for id in [0, PROBLEM_IDS - 1, *(problem_id("run", position) for position in range(40))]:
        assert task(name).problem(id) == other.problem(id)


@pytest.mark.parametrize("name", GENERATED)
def test_the_held_out_set_has_distinct_questions(name):
    questions = [problem.question for problem in itertools.islice(task(name).held_out(), 100)]
    assert len(set(questions)) == 100


def test_arithmetic_rewards_the_true_answer():
    for problem in map(task("arithmetic").problem, range(800)):
        a, sign, b = problem.question.removeprefix("What is ").removesuffix("?").split()
        answer = int(a) + int(sign + b)
        assert task("arithmetic").score(problem, [f"{a} {sign} {b} = {answer}.", str(answer + 1), ""]) == [1, 0, 0]


@pytest.mark.parametrize(
    ("text", "answer", "is_right"),
    [
        ("-3", -3, True),
        ("3", -3, False),
        ("5-3", -3, False),
        ("7.0", 7, True),
        ("7.5", 7, False),
        ("7, or 8", 7, False),
    ],
)
def test_the_last_number_counts(text, answer, is_right):
    assert ends_with_number(text, answer) == is_right


def test_easy_reasoning_rewards_the_known_answer():
    for problem in map(task("reasoning-easy").problem, range(60)):
        answer = problem.columns["entry"]["answer"]
        assert task("reasoning-easy").score(problem, [f"It is {answer}", str(int(answer) + 1)]) == [1, 0]


def test_each_of_the_nine_rewards_the_known_answer_inside_its_tags():
    assert len(task("reasoning").parts) == 9
    for problem in map(task("reasoning").problem, range(45)):
        entry = problem.columns["entry"]
        answer = entry["answer"] or entry["metadata"]["example_answer"]
        assert task("reasoning").score(problem, [f"So <answer> {answer} </answer>", answer]) == [1, 0], problem.question


def test_odd_answers_score_nothing_and_are_never_run(tmp_path):
    marker = tmp_path / "ran"
    odd = [
        f"open({str(marker)!r}, 'w')",
        "nan",
        "1e999999999",
        "1/0",
        "(" * 900,
        "¬" * 998 + "p",
        "\0",
        "٣x",
        "9" * 999,
    ]
    odd.append("→".join(f"x{number}" for number in range(60)))
    for problem in map(task("reasoning").problem, range(45)):
        assert not any(task("reasoning").score(problem, [f"<answer>{text}</answer>" for text in odd]))
    assert not marker.exists()
