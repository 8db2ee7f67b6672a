import os
import signal

from tests.rig.tools import until


def test_sleep_is_held_off_while_a_rental_bills_and_no_longer_than_the_watcher_lives(user, market, tiny):
    held = user.home / "held"
    for name in ("systemd-inhibit", "caffeinate"):
        user.has_program(name, f"#!/bin/sh\nenv >'{held}'; for last; do :; done; $last; rm '{held}'\n")
    up = user.start("up", "--provider", "octa", "--yes", *tiny)
    until(lambda: held.exists() and held.read_text(), "sleep is held off")
    assert market.key not in held.read_text()
    up.kill()
    up.communicate()

    os.kill(user.json("status")["watcher_pid"], signal.SIGKILL)
    until(lambda: not held.exists(), "the hold has ended with the watcher")
    user.run("status")
    until(held.exists, "the new watcher holds it")
    user.run("down")
    until(lambda: not held.exists(), "the hold has ended with the bill")
