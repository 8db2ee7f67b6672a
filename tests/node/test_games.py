"""2048, and OpenEnv servers."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import pytest

from fleet_node.tasks import game2048, load_task
from fleet_node.tasks.task import BadTask
from tests.rig.environments import served
from tests.rig.user import NOWHERE

BROKEN = [
    "def strategy(board):\n    return board[9]",
    "def strategy(board):\n    return 'up'",
    "Go up!",
    "def strategy(b): 4",
]
CONSTANT = "def strategy(board):\n    return 0"
CORNER = """```python
def slides(rows):
    return any(b and a in (0, b) for row in rows for a, b in zip(row, row[1:]))

def strategy(board):
    columns = list(zip(*board))
    ways = {3: board, 0: columns, 1: [row[::-1] for row in board], 2: [column[::-1] for column in columns]}
    return next(move for move, rows in ways.items() if slides(rows))
```"""


def test_strategies_rank_as_expected_and_games_repeat():
    task = load_task("2048")
    for problem in map(task.problem, range(3)):
        *broken, constant, corner = rewards = task.score(problem, [*BROKEN, CONSTANT, CORNER])
        assert broken == [-0.5] * len(BROKEN) and 0 < constant < 0.35 and 0.55 < corner <= 0.9
        assert rewards[-1] == task.score(problem, [CORNER])[0]


def test_each_move_that_changes_the_board_is_played_by_the_rules():
    position, move = game2048.local_game(1)
    while not position.is_over:
        before, position = position, move(position.moves[-1])
        assert sum(position.tiles) - sum(before.tiles) in (2, 4)
    assert not position.moves and max(position.tiles) >= 64


def test_the_reward_by_largest_tile():
    assert [*map(game2048.reward_for, (2, 256, 1024, 2048))] == [1 / 11, 8 / 11, 0.9, 1]


def test_2048_through_a_server_is_the_same_game():
    local, answers = load_task("2048"), [BROKEN[0], CONSTANT, CORNER]
    with served("2048") as url:
        assert load_task(f"served-2048:{url}").score(local.problem(1), answers) == local.score(
            local.problem(1), answers
        )


def test_a_server_that_takes_text_serves_several_nodes_in_turn():
    with served("sums") as url:
        task = load_task(f"openenv:{url}")

        def marks(id):
            a, b = (problem := task.problem(id)).question.removeprefix("What is ").removesuffix("?").split(" + ")
            return task.score(problem, [f"It is {int(a) + int(b)}", "99", ""])

        with ThreadPoolExecutor(3) as nodes:
            assert list(nodes.map(marks, range(9))) == [[1, 0, 0]] * 9
        exam = list(task.held_out(200))
        assert len({one.question for one in exam}) == len(exam) > 10
        with pytest.raises(BadTask, match="does not serve 2048"):
            load_task(f"served-2048:{url}")


def test_a_server_that_takes_objects_plays_them_in_order():
    with served("walk") as url:
        problem = (task := load_task(f"openenv:{url}")).problem(1)
        up = '{"by": 1}\n'
        assert '"goal": 3' in problem.question and '"by"' in problem.question
        assert task.score(problem, [f"So {{ then {up * 9}", up * 2, '{"to": 3}' + up * 3, "up"]) == [1, 0, 0, 0]
        assert not problem.held_out and [one.id for one in itertools.islice(task.held_out(20), 3)] == [0, 8, 16]


def test_a_server_that_ignores_seeds_or_is_not_there_is_refused():
    with served("unseeded") as url, pytest.raises(BadTask, match="for the same seed"):
        load_task(f"openenv:{url}")
    for kind in ("openenv", "served-2048"):
        with pytest.raises(BadTask, match=NOWHERE):
            load_task(f"{kind}:{NOWHERE}")
