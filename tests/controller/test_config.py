import os

import pytest

from fleet import config, environment
from fleet.errors import BadInput
from fleet.settings import Address, Settings

CLEAN = "provider: octa\ngpus: 4\nmin_vram: 24GB\nfor: 90m\nmax_price: 0.50\ntrain:\n  learning_rate: 3e-4\n"


def read(tmp_path, content):
    (path := tmp_path / "fleet.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return config.apply(config.from_file(path), Settings())


def test_a_clean_file(tmp_path):
    settings = read(tmp_path, CLEAN)
    assert (settings.provider, settings.gpus, settings.min_vram) == (("octa",), 4, 24576)
    assert (settings.time_limit, settings.max_price, settings.train.learning_rate) == (5400, 0.5, 3e-4)
    assert Settings.model_validate_json(settings.model_dump_json()) == settings


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("provider", "\ufeff# my fleet\n---\nprovider"),
        ("\n", "  \r\n\r\n"),
        ("provider: octa", "Provider: [OctaSpace]"),
        ("min_vram: 24GB", "min-vram: 24 GiB"),
        ("90m", "1h 30min"),
        (" ", "\N{NO-BREAK SPACE}"),
        ("0.50", "'$0.50/h'  # at most"),
        ("gpus: 4", 'gpus: "4"\nmodel:'),
    ],
)
def test_a_file_as_people_type_it_reads_the_same(tmp_path, old, new):
    assert read(tmp_path, CLEAN.replace(old, new)) == read(tmp_path, CLEAN)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("gpus: 1\nprovder: octa", "line 2: unknown key 'provder'; did you mean provider"),
        ("gpus: 1\ngpus: 2", "line 2: gpus is given twice"),
        ("for: 90", "line 1: for '90': expected a duration with its unit"),
        ("budget: 1,500", "expected dollars with a decimal point"),
        ("min_vram: 24000", "expected a size with its unit"),
        ("gpus: 99999", "less than or equal to 1024"),
        ("task: arithmetics", "did you mean arithmetic"),
        ("host: -oProxyCommand=x", "expected user@address:port"),
        ("train:\n  learning_rate: fast", "line 2: learning_rate 'fast'"),
        ("train:\n\tr: 8", "line 2: not valid YAML"),
        ("- octa", "expected lines of the form"),
        ("gpus: 4".encode("utf-16"), "save it as UTF-8"),
        pytest.param("#" * 2**21, "larger than the limit", id="huge"),
    ],
)
def test_a_bad_file_gets_the_line_and_the_cause(tmp_path, content, message):
    with pytest.raises(BadInput, match=message):
        read(tmp_path, content)


def test_options_left_out_keep_their_stored_values_and_auto_resets_one(tmp_path):
    settings = config.apply(config.from_flags({"gpus": "2", "for": "auto", "task": None}), read(tmp_path, CLEAN))
    assert (settings.gpus, settings.time_limit, settings.provider) == (2, None, ("octa",))


@pytest.mark.parametrize(
    ("text", "parts"),
    [("box", ("box", None, None)), ("me@10.0.0.1:2222", ("10.0.0.1", "me", 2222)), ("me@[::1]:22", ("::1", "me", 22))],
)
def test_addresses(text, parts):
    address = Address.parse(text)
    assert (address.host, address.user, address.port) == parts


def test_dotenv_gives_only_fleets_variables_and_the_environment_wins(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "environ", {"OCTA_API_URL": "kept"})
    (tmp_path / ".env").write_bytes(b'\xef\xbb\xbfexport OCTA_API_KEY = "k"\r\nOCTA_API_URL=x\r\nPATH=/nowhere\r\n')
    environment.load_dotenv()
    assert os.environ == {"OCTA_API_KEY": "k", "OCTA_API_URL": "kept", "FLEET_FROM_DOTENV": "OCTA_API_KEY"}


@pytest.mark.parametrize(("address", "token"), [("HF_ENDPOINT", "HF_TOKEN"), ("WANDB_BASE_URL", "WANDB_API_KEY")])
def test_an_address_in_dotenv_gets_no_token_from_elsewhere(tmp_path, monkeypatch, address, token):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "environ", {token: "mine"})
    (tmp_path / ".env").write_text(f"{address}=http://127.0.0.1:9\n")
    environment.load_dotenv()
    assert not os.environ[token]
