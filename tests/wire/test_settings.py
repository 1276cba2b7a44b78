"""Secrets, addresses and redaction."""

import httpx
import pytest

from tradeonce.actors.errors import InvalidInput
from tradeonce.adapters.secrets import Secret
from tradeonce.adapters.wire.address import address, proxy_for
from tradeonce.adapters.wire.redact import LONGEST, redact

VALUE = "hunter2-hunter2"


@pytest.mark.parametrize("content", [VALUE, f"{VALUE}\n", f"\ufeff{VALUE}\r\n", f" {VALUE} \n\n"])
def test_every_source_gives_the_secret(content, tmp_path, monkeypatch):
    (tmp_path / "key").write_bytes(content.encode())
    monkeypatch.setenv("BROKER_KEY", VALUE)
    for source in (VALUE, "env:BROKER_KEY", f"file:{tmp_path / 'key'}", lambda: VALUE):
        secret = Secret("key", source)
        assert secret.reveal() == VALUE
        assert VALUE not in f"{secret} {secret!r}"


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("", "key is empty"),
        (None, "must be text"),
        (VALUE.encode(), "must be text"),
        (f"{VALUE}\r\nx-other: 1", "one line"),
        (f"{VALUE}é", "ASCII"),
        (VALUE * 2000, "longer than"),
        ("env:NOT_SET_ANYWHERE", "'NOT_SET_ANYWHERE', which is not set"),
        ("file:absent", "No such file"),
        ("file:utf16", "not a UTF-8"),
        (lambda: int(VALUE), "raised ValueError"),
    ],
    ids=lambda value: str(value)[:12].replace("<function <l", "function"),
)
def test_a_bad_secret_names_the_cause_but_not_itself(source, cause, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "utf16").write_text(VALUE, "utf-16")
    with pytest.raises(InvalidInput, match=cause) as error:
        Secret("key", source)
    assert VALUE not in str(error.value)


def test_a_secret_caught_in_rotation_is_read_again(monkeypatch):
    monkeypatch.setenv("BROKER_KEY", VALUE)
    secret = Secret("key", "env:BROKER_KEY")
    monkeypatch.setenv("BROKER_KEY", "")
    secret.expire()
    assert secret.reveal() == VALUE
    monkeypatch.setenv("BROKER_KEY", "the-new-value")
    assert secret.reveal() == "the-new-value"
    assert secret.hide(f"{VALUE} the-new-value") == "[hidden] [hidden]"


def test_redaction():
    secrets = [Secret("key", VALUE), Secret("secret", "s")]
    text = f'{{"buying_power": 12.5,"account_id":"a\\"b","message":"insufficient {VALUE} s\x1b\n"}}'
    assert redact(text, secrets) == (
        '{"buying_power": "[hidden]","account_id":"[hidden]","message":"insufficient [hidden] [hidden]  "}'
    )
    cut = redact("x" * (LONGEST - 8) + VALUE * 9, secrets)
    assert len(cut) == LONGEST
    assert "hunter" not in cut


@pytest.mark.parametrize("text", ["http://127.0.0.1:80", "http://LOCALHOST:9/x", "http://[::1]:9", "https://a.test"])
def test_good_addresses(text):
    assert address("url", text) == httpx.URL(text)


@pytest.mark.parametrize(
    "text",
    [
        *("", None, "a.test", "ftp://a.test", "https://", "https://a.test:0", "https://a.test:x", "https://%61.test"),
        *(
            "http://a.test",
            "http://127.0.0.1.a.test",
            "http://10.0.0.1",
            f"https://u:{VALUE}@a.test",
            "https://a.test?x",
        ),
    ],
)
def test_bad_addresses(text):
    with pytest.raises(InvalidInput, match=r"^url ") as error:
        address("url", text)
    assert VALUE not in str(error.value)


def test_which_addresses_use_the_proxy(monkeypatch):
    monkeypatch.setenv("https_proxy", "proxy.test:3128")
    monkeypatch.setenv("no_proxy", "inside.test")
    routes = [proxy_for(httpx.URL(f"https://{host}")) for host in ("a.test", "b.inside.test", "localhost", "[::1]")]
    assert routes == ["http://proxy.test:3128", None, None, None]
