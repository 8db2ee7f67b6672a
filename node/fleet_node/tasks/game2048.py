"""2048: the model writes a strategy, which plays whole games. The game itself is outside the sandbox."""

import contextlib
import itertools
import math
import random
import statistics
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import pyspiel

from fleet_node.sandbox.channel import Failed
from fleet_node.sandbox.keeper import cell
from fleet_node.tasks import answers, syntax
from fleet_node.tasks.server import Server, Step
from fleet_node.tasks.task import PROBLEM_IDS, BadTask, Problem, Row, SlowTask

GAMES = 3
BROKEN, WON, BEST_LOSS = -0.5, 1.0, 0.9
_GOAL, _MOST_MOVES = 2048, 2000  # each move adds at least 2 to the board, which holds under 4,000 without a 2048
_QUESTION = """Write a Python function `strategy(board)` that plays 2048. The board is a list of rows, such as
{board}, with 0 for an empty cell.
Return 0 for up, 1 for right, 2 for down or 3 for left. A move that changes nothing ends the game.
Answer with the code in a ```python block."""


@dataclass(frozen=True)
class Position:
    tiles: Sequence[int]
    is_over: bool

    @property
    def board(self) -> list[list[int]]:
        return [list(self.tiles[start : start + 4]) for start in range(0, 16, 4)]

    @property
    def moves(self) -> list[int]:
        """Those that change the board. OpenSpiel's own list lacks any that would merge a tile that has just merged."""
        rows, columns = self.board, [self.tiles[start::4] for start in range(4)]
        ways: list[Sequence[Sequence[int]]] = [
            columns,
            [row[::-1] for row in rows],
            [column[::-1] for column in columns],
            rows,
        ]
        pairs = [(pair for line in lines for pair in itertools.pairwise(line)) for lines in ways]
        return [way for way in range(4) if any(tile and ahead in (0, tile) for ahead, tile in pairs[way])]


Game = tuple[Position, Callable[[int], Position]]
"""The first position, and how to move."""


def local_game(seed: int) -> Game:
    state, dice = pyspiel.load_game("2048").new_initial_state(), random.Random(seed)

    def settle() -> Position:
        while state.is_chance_node():
            state.apply_action(dice.choices(*zip(*state.chance_outcomes(), strict=True))[0])
        return Position([int(tile) for tile in state.observation_tensor(0)], state.is_terminal())

    def move(direction: int) -> Position:
        state.apply_action(direction)
        return settle()

    return settle(), move


def reward_for(largest: int) -> float:
    return WON if largest >= _GOAL else min(BEST_LOSS, math.log2(max(2, largest)) / 11)


class Game2048(SlowTask):
    def problem(self, id: int) -> Problem:
        (position, move), dice = local_game(id), random.Random(id)
        for _ in range(8):
            position = move(dice.choice(position.moves))
        return Problem(id, _QUESTION.format(board=position.board), {})

    def from_row(self, row: Row) -> Problem:
        return super().from_row({"id": row.get("seed", 0), **row})

    def reward(self, problem: Problem, completion: str) -> float:
        code = answers.definitions(completion)
        if not syntax.parse(code) or "strategy" not in code:
            return BROKEN
        try:
            with self.games() as begin:
                seeds = [(problem.id * GAMES + number) % PROBLEM_IDS for number in range(GAMES)]
                return statistics.fmean([self._play(code, *begin(seed)) for seed in seeds])
        except Failed:
            return BROKEN

    @contextlib.contextmanager
    def games(self) -> Iterator[Callable[[int], Game]]:
        yield local_game

    def _play(self, code: str, position: Position, move: Callable[[int], Position]) -> float:
        with cell() as inside:
            inside.evaluate(code, [])
            for _ in range(_MOST_MOVES):
                if position.is_over or max(position.tiles) >= _GOAL:
                    break
                [direction] = inside.evaluate("", [f"strategy({position.board})"])
                if type(direction) is not int or direction not in range(4):
                    raise Failed
                if direction not in position.moves:
                    break
                position = move(direction)
        return reward_for(max(position.tiles))


class Served2048(Game2048):
    """Played on a server that speaks as OpenEnv's `openspiel_env` does."""

    def __init__(self, url: str) -> None:
        super().__init__()
        self._server = Server(url)
        with self.games() as begin:  # a wrong server should fail before any strategy is written
            begin(0)

    @contextlib.contextmanager
    def games(self) -> Iterator[Callable[[int], Game]]:
        with self._server.session() as session:

            def move(direction: int) -> Position:
                return self._position(session.step({"action_id": direction, "game_name": "2048"}))

            yield lambda seed: (self._position(session.reset(seed)), move)

    def _position(self, step: Step) -> Position:
        try:
            tiles = [int(tile) for tile in step.observation["info_state"]]
        except (LookupError, TypeError, ValueError, OverflowError):
            tiles = []
        if len(tiles) != 16:
            raise BadTask(f"{self._server.url} does not serve 2048: it shows no info_state of 16 tiles")
        return Position(tiles, step.done)
