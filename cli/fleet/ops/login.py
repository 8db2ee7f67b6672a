"""`fleet login`: check a key against its provider, store it, and say what is left to do in the provider's console."""

from pathlib import Path

from fleet.errors import BadInput
from fleet.ops import accounts
from fleet.providers import PROVIDERS
from fleet.settings import Address
from fleet.store import keys
from fleet.store.fleets import Store, every_store
from fleet_node.contract.value import Value

NO_SSH_KEY = (
    "there is no SSH key to log in with: make one with `ssh-keygen -t ed25519`, name one with --ssh-key, or load one "
    "that has a passphrase with ssh-add"
)


class Login(Value):
    provider: str
    balance_usd: float
    file: Path
    console_steps: list[str]
    warnings: list[str]


def public_key(store: Store, ssh_key: Path | None) -> str | None:
    from fleet.hosts import ssh
    from fleet.hosts.ssh_target import Target

    return ssh.public_key(Target.resolve(Address(host="rental.invalid"), ssh_key, store.paths.host_keys, None))


def login(store: Store, name: str, typed: str, ssh_key: Path | None) -> Login:
    """With nothing typed, the key that is already at hand is checked and stored."""
    kind = PROVIDERS[name]
    url, key = (accounts.url_for(name, typed), typed) if typed else accounts.find_key(name)
    if not key:
        raise BadInput(f"no key was given: {kind.key_help}, then type it in or pipe it to this command")
    provider = kind(url, key)
    balance, listed = provider.balance_usd(), {listing.id for listing in provider.rentals()}
    _keep_the_means_to_release(name, key, listed)
    file = keys.save(name, keys.StoredKey(url=provider.url, key=key))

    steps, warnings = [], []
    mine = public_key(store, ssh_key)
    if mine is None and not kind.brings_ssh_key:
        warnings.append(NO_SSH_KEY + (f"; then run `fleet login {name}` again" if kind.ssh_key_help else ""))
    elif kind.ssh_key_help:
        steps.append(f"{kind.ssh_key_help}:\n{mine}")
    if balance <= 0:
        steps.append(f"add credit in {kind.title}'s console")
    if accounts.key_in_environment(name) not in (None, key):
        warnings.append(f"{kind.key_variables[0]} holds another key, and it wins; unset it, here and in .env")
    return Login(provider=name, balance_usd=balance, file=file, console_steps=steps, warnings=warnings)


def _keep_the_means_to_release(name: str, key: str, listed: set[str]) -> None:
    if (old := keys.load(name)) is None or old.key == key:
        return
    account = PROVIDERS[name](old.url, old.key).account
    for store in every_store():
        if any(rental.account == account and rental.id not in listed for rental in store.rentals()):
            raise BadInput(
                f"fleet {store.name} has a rental that this key does not see, so the stored key was kept; "
                f"run `fleet down --name {store.name}` first"
            )
