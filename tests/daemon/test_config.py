from decimal import Decimal

import pytest

from tests.daemon.rig import PAPER, TOKENS
from tradeonce import InvalidInput, Limits
from tradeonce.cli.serve import init
from tradeonce.daemon.config import load


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    monkeypatch.setenv("HOME", str(tmp_path))

    def read(text):
        (path := tmp_path / "my.toml").write_bytes(text.encode())
        config = load(path)
        for account in config.accounts.values():
            account.make_venue()
        return config

    return read


def test_init_writes_a_config_that_loads_and_never_overwrites(read, tmp_path):
    init(path := tmp_path / "new.toml")
    assert read(path.read_text()).accounts["main"].journal == str(tmp_path / "main.db")
    with pytest.raises(InvalidInput, match="exists"):
        init(path)


def test_a_config_as_people_save_it_is_the_same(read):
    clean = (
        PAPER + "max_attempts = 3\nlimits = { max_position = 500, price_band = 0.05, allow_short = false }\n" + TOKENS
    )
    messy = clean.replace("= 500", '= "500"').replace("0.05", '"0.05"').replace("= 3", '= " 3"')
    messy = "\ufeff" + messy.replace("false", '"false"').replace("orders = 100", 'orders = "100"').replace("\n", "\r\n")
    assert read(messy) == read(clean)
    assert read(messy).accounts["main"].limits == Limits(
        max_position=500, price_band=Decimal("0.05"), allow_short=False
    )


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (PAPER + "limits = { max_postion = 5 }", "accounts.main.limits.max_postion .* did you mean max_position"),
        (PAPER + "limits.per_symbol.X.max_postion = 5", r"per_symbol.X.max_postion .* did you mean max_position"),
        (PAPER + "limit = { max_position = 5 }", "did you mean limits"),
        (PAPER + "max_position = 5", "is a limit"),
        (PAPER + 'limits = { max_position = "1,200" }', "max_position must be a number"),
        (PAPER + 'limits = { max_position = "null" }', "max_position must be a number"),
        (PAPER + "limits = { max_position = nan }", "finite"),
        (PAPER + 'listen = "127.0.0.1:1"', "above the first table"),
        (PAPER + 'colour = "hunter2"', "colour is not a known key"),
        (PAPER + "secret = hunter2", "not valid TOML.*line 4"),
        (PAPER + '[accounts.twin]\nvenue = "paper"\njournal = "./main.db"', "its own"),
        (PAPER + '[tokens.a]\nsecret = "hunter2"\nrole = "agent"', "tokens.a: an agent needs a daily budget"),
        (PAPER + '[tokens.a]\nsecret = "env:NOT_SET"\nrole = "reader"', "NOT_SET"),
        (PAPER + '[tokens.a]\nsecret = "hunter2"\nrole = "reader"\naccounts = ["mian"]', "only main"),
        (PAPER + TOKENS.replace("reader-secret", "trader-secret"), "give each token its own"),
        (PAPER + '[alerts.webhooks.a]\nurl = "hunter2"', "url must be an address"),
        ('[accounts.a]\nvenue = "alpca"', "did you mean alpaca"),
        ('listen = "0.0.0.0:8650"\n' + PAPER, "not loopback"),
        ("behind_tls_proxy = true\n" + PAPER + TOKENS, "at least 16"),
        ("", "no account"),
    ],
    ids=range(20),
)
def test_a_wrong_config_names_the_file_the_key_and_the_fix(read, text, words):
    with pytest.raises(InvalidInput, match=rf"my\.toml: .*{words}") as raised:
        read(text)
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize("word", ["false", " False"])
def test_live_in_quotes_is_still_false(read, word):
    account = f'[accounts.a]\nvenue = "alpaca"\nkey = "k"\nsecret = "s"\nurl = "http://127.0.0.1:1"\nlive = "{word}"'
    assert read(account).accounts["a"].options["live"] is False


def test_no_repr_shows_a_secret(read):
    account = '[accounts.a]\nvenue = "alpaca"\nkey = "k"\nsecret = "a-secret"\nurl = "http://127.0.0.1:1"\n'
    assert "-secret" not in repr(read(account + '[alerts.webhooks.a]\nurl = "http://127.0.0.1:1/a-secret"' + TOKENS))
