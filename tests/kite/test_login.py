"""`tradeonce login`, against the simulated broker."""

import pytest
from typer.testing import CliRunner

from tradeonce.cli import app


@pytest.fixture
def login(server, tmp_path):
    def login(pasted, *more, secret="first-token", token_file=tmp_path / "new" / "token"):
        command = ["login", "--url", server.url, "--token-file", str(token_file), *more]
        return CliRunner().invoke(app, command, pasted, {"KITE_API_KEY": "api-key-1", "KITE_API_SECRET": secret})

    return login


@pytest.mark.parametrize(
    "pasted", ["once1\n", " 'once1' \r\n", "https://127.0.0.1/?action=login&request_token=once1&status=success\n"]
)
def test_the_token_goes_to_a_private_file_and_nowhere_else(server, login, tmp_path, pasted):
    result = login(pasted)
    (file,) = (tmp_path / "new").iterdir()
    token = file.read_text().strip()
    assert (result.exit_code, file.name, file.stat().st_mode & 0o777) == (0, "token", 0o600)
    assert server.dialect.admits("api-key-1", token)
    assert token not in result.output
    assert "first-token" not in result.output


def test_a_failed_login_names_its_cause_and_keeps_the_old_token(server, login, tmp_path):
    login("once1")
    failures = {
        "invalid or has expired": login("once1"),
        "checksum": login("once2", secret="another"),
        "KITE_API_SECRET": login("once2", secret=None),
        "other programs can read": login("once2", "--secret", "first-token"),
        "neither a request token": login("https://127.0.0.1/?status=error"),
        "not a file": login("once2", token_file=tmp_path),
        "cannot be written": login("once2", token_file=tmp_path / "new" / "token" / "below"),
    }
    for cause, result in failures.items():
        assert cause in str(result.exception)
        assert "first-token" not in str(result.exception)
    (file,) = (tmp_path / "new").iterdir()
    assert server.dialect.admits("api-key-1", file.read_text().strip())
