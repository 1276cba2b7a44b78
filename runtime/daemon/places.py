"""Where a daemon with no config listens and keeps its files, so that clients find it by themselves."""

import os
import secrets
from pathlib import Path

from platformdirs import user_data_path

DEFAULT_LISTEN = "127.0.0.1:8650"
DEFAULT_ACCOUNT = "paper"


def data_folder() -> Path:
    return user_data_path("tradeonce", appauthor=False)


def token_file() -> Path:
    return data_folder() / "operator.token"


def default_url() -> str:
    return os.environ.get("TRADEONCE_URL") or f"http://{DEFAULT_LISTEN}"


def default_token() -> str | None:
    """As a secret's source: the token itself, or `file:PATH`."""
    return os.environ.get("TRADEONCE_TOKEN") or (f"file:{token_file()}" if token_file().exists() else None)


def make_operator_token() -> str:
    """The source of the operator's token, which is made on first use in a file that only this user can read."""
    path = token_file()
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    path.touch(mode=0o600)
    path.chmod(0o600)
    if not path.stat().st_size:
        path.write_text(secrets.token_urlsafe(32) + "\n")
    return f"file:{path}"
