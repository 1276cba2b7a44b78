"""Which addresses credentials may be sent to, and by what route."""

import ipaddress
import re
import urllib.request

import httpx

from tradeonce.actors.errors import InvalidInput

# Anything else, such as a percent escape, could name one host to us and another to the transport.
_PLAIN_HOST = re.compile(r"[a-z0-9_.-]+|[0-9a-f:.]+")


def address(name: str, text: object, *, plain: str = "http") -> httpx.URL:
    """Read the setting `name`. `plain` is the scheme without TLS, `http` or `ws`, which only loopback may use."""
    # The text is never quoted, because it may hold a password.
    malformed = InvalidInput(f"{name} must be an address such as {plain}s://host or {plain}://127.0.0.1:8000")
    if not isinstance(text, str):
        raise malformed
    try:
        url = httpx.URL(text.strip())
        valid = url.scheme in (plain, f"{plain}s") and _PLAIN_HOST.fullmatch(host(url))
    except (httpx.InvalidURL, ValueError):
        raise malformed from None
    if not valid or (url.port is not None and not 0 < url.port < 65536):
        raise malformed
    if url.userinfo or url.query or url.fragment:
        raise InvalidInput(f"{name} must not hold a user name, password, query or fragment")
    if url.scheme == plain and not is_loopback(url):
        raise InvalidInput(f"{name} would send credentials to {host(url)} unencrypted; use {plain}s://")
    return url.copy_with(query=None, fragment=None)


def host(url: httpx.URL) -> str:
    """The host in the one spelling that is fit to compare."""
    return url.raw_host.decode("ascii").lower().rstrip(".")


def is_loopback(url: httpx.URL) -> bool:
    try:
        return host(url) == "localhost" or ipaddress.ip_address(host(url)).is_loopback
    except ValueError:
        return False


def proxy_for(url: httpx.URL) -> str | None:
    """The proxy that the environment names for this address. Only loopback goes without TLS, so it is HTTPS's."""
    if is_loopback(url) or urllib.request.proxy_bypass(url.netloc.decode("ascii")):
        return None
    proxies = urllib.request.getproxies()
    proxy = proxies.get("https") or proxies.get("all")
    return f"http://{proxy}" if proxy and "://" not in proxy else proxy
