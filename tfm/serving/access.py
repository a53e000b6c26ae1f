"""Who may ask: the address that the server listens on, the names that it answers to, and its key."""

import hmac
import ipaddress
import re
import socket
from typing import Any, NamedTuple

from tfm.errors import UserError
from tfm.serving.call import Rejection
from tfm.serving.config import KEY_VARIABLE, ServerConfig


class Access(NamedTuple):
    key: str | None
    names: frozenset[str] | None  # on loopback. Elsewhere it cannot know its names

    def require_own_name(self, host: str) -> None:
        """A page that has pointed its own name at loopback (DNS rebinding) still sends that name."""
        name = re.sub(r":\d*$", "", host.lower()).strip("[]")
        if self.names is not None and name not in self.names:
            raise Rejection(403, f"on loopback this server answers only to {', '.join(sorted(self.names))}")

    def admits(self, given: Any) -> bool:
        return not self.key or (isinstance(given, str) and hmac.compare_digest(given.encode(), self.key.encode()))


def bound(config: ServerConfig, key: str | None) -> tuple[socket.socket, Access]:
    """It does not listen yet, so callers are refused and not kept waiting while the model loads."""
    if key and not (key.isascii() and key.isprintable() and key == key.strip()):
        raise UserError(f"{KEY_VARIABLE} must be printable ASCII with no space at an end, since a header carries it")
    try:
        found = socket.getaddrinfo(config.host, config.port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        raise UserError(f"--host {config.host!r} is no address or name of this machine") from None
    family, kind, protocol, _, address = min(found, key=lambda one: one[0] != socket.AF_INET)
    is_loopback = ipaddress.ip_address(address[0]).is_loopback
    if not (is_loopback or key or config.public):
        raise UserError(
            f"anyone who can reach {config.host} could use the model; "
            f"set {KEY_VARIABLE} to a secret, or give --public if you mean that"
        )

    listener = socket.socket(family, kind, protocol)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, True)
    try:
        listener.bind(address)
    except OSError as error:
        listener.close()
        raise UserError(f"cannot listen on {config.host}, port {config.port}: {error.strerror}") from None
    names = frozenset({"localhost", "127.0.0.1", "::1", config.host.lower(), str(address[0])})
    return listener, Access(key or None, names if is_loopback else None)
