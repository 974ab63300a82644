"""What a server gives away, to whom, and how much it takes on."""

import os
import re
from typing import Annotated

from pydantic import Field, PositiveInt, SecretStr, StringConstraints, field_validator

from shieldwall.settings import Settings

TOKEN_VARIABLE = "SHIELDWALL_TOKEN"

Lowercase = Annotated[str, StringConstraints(to_lower=True)]


class ServerSettings(Settings):
    name: Annotated[str, Field(pattern="^[^/]+$")] | None = None
    """The model's name in URLs; by default its folder's."""
    strategy: str | None = None
    """Replaces the stored strategy, also after a reload."""
    scores: bool = False
    """Whether clients may ask for scores, which help an attacker."""
    token: SecretStr | None = Field(default_factory=lambda: os.environ.get(TOKEN_VARIABLE), validate_default=True)
    allow_hosts: tuple[Lowercase, ...] = ()
    """Names beside localhost under which a server without a token answers on loopback."""
    allow_origins: tuple[Lowercase, ...] = ()
    """Web sites whose pages may call the server."""
    max_batch: PositiveInt = 64
    """Requests answered together."""
    max_queue: PositiveInt = 1024
    """Requests in progress."""
    max_body: float = Field(64, gt=0, le=2**20)
    """MiB in one request, as sent and unpacked."""

    @field_validator("token")
    @classmethod
    def _fits_a_header(cls, token: SecretStr | None) -> SecretStr | None:
        # An empty one is usually a secret that failed to arrive, and must not open the server.
        if token is not None and not re.fullmatch("[!-~]+", token.get_secret_value()):
            raise ValueError(f"must be one word in ASCII, and not empty. Check its file, or {TOKEN_VARIABLE}")
        return token

    @field_validator("allow_hosts")
    @classmethod
    def _bare_names(cls, hosts: tuple[str, ...]) -> tuple[str, ...]:
        if not all(re.fullmatch(r"[\w.-]+", host) for host in hosts):
            raise ValueError("write each without a scheme or a port, as in models.example.org")
        return hosts

    @field_validator("allow_origins")
    @classmethod
    def _as_browsers_send_them(cls, origins: tuple[str, ...]) -> tuple[str, ...]:
        if not all(re.fullmatch(r"[\w+.-]+://[^/*]+/?", origin) for origin in origins):
            raise ValueError("write each with its scheme and without a path, as in http://localhost:3000")
        return tuple(origin.removesuffix("/") for origin in origins)
