"""Real OpenEnv servers on loopback, with environments of our own."""

import contextlib
import random
import socket
import threading

from tests.rig.tools import until


def _environment(kind):
    from openenv.core.env_server import Action, Environment, Observation, State
    from pydantic import create_model

    class Base(Environment):
        state = State()

    class Sums(Base):
        action = create_model("Say", __base__=Action, message=(str, ...))
        shown = create_model("Asked", __base__=Observation, question=(str, ""))

        def reset(self, seed=None, **_):
            self.terms = random.Random(seed if kind == "sums" else None).choices(range(20), k=2)
            return self.shown(question="What is {} + {}?".format(*self.terms))

        def step(self, action, **_):
            return self.shown(done=True, reward=float(str(sum(self.terms)) in action.message.split()[-1:]))

    class Walk(Base):
        """Always the same start: three steps up reach the goal."""

        action = create_model("Move", __base__=Action, by=(int, ...))
        shown = create_model("Place", __base__=Observation, at=(int, 0), goal=(int, 3))

        def reset(self, seed=None, **_):
            self.at = 0
            return self.shown()

        def step(self, action, **_):
            self.at += max(-1, min(1, action.by))
            return self.shown(at=self.at, done=self.at == 3, reward=float(self.at == 3))

    class Tiles(Base):
        action = create_model("Slide", __base__=Action, action_id=(int, ...), game_name=(str, ""))
        shown = create_model("Board", __base__=Observation, info_state=(list[float], []), legal_actions=(list[int], []))

        def reset(self, seed=None, **_):
            from fleet_node.tasks.game2048 import local_game

            position, self.move = local_game(seed)
            return self.shown(info_state=position.tiles, legal_actions=position.moves)

        def step(self, action, **_):
            position = self.move(action.action_id)
            return self.shown(info_state=position.tiles, legal_actions=position.moves, done=position.is_over)

    return {"sums": Sums, "unseeded": Sums, "walk": Walk, "2048": Tiles}[kind]


@contextlib.contextmanager
def served(kind):
    """Its address. As by default, it takes one client at a time."""
    import uvicorn
    from openenv.core.env_server import create_fastapi_app

    environment = _environment(kind)
    app = create_fastapi_app(environment, environment.action, environment.shown)
    server = uvicorn.Server(uvicorn.Config(app, log_level="critical"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        (thread := threading.Thread(target=server.run, args=([listener],), daemon=True)).start()
        until(lambda: server.started, "the server listens")
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()
