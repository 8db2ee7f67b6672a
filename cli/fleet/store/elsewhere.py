"""The machines that `--on` has been used with. Their fleets are in their own ledgers."""

from fleet.store.paths import state_folder


def known() -> list[str]:
    return path.read_text().split() if (path := state_folder() / "elsewhere").exists() else []


def remember(host: str) -> None:
    if host not in known():
        with (state_folder() / "elsewhere").open("a") as file:
            file.write(f"{host}\n")


def hint() -> str:
    hosts = known()
    return f"; fleets on {' and '.join(hosts)} are seen only with `fleet --on {hosts[-1]}`" if hosts else ""
