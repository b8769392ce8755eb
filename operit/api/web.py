"""The web page that a node's process serves."""

import msgspec

from operit.link.methods import Call, method


class Exposure(msgspec.Struct, frozen=True, omit_defaults=True):
    """Where the page listens, and what protects it on the way there."""

    listen: str | None = None  # None is loopback, on the usual port or else a free one
    url: str | None = None  # what browsers ask for, if that is a proxy or a name
    self_signed: bool = False
    certificate: str | None = None  # an absolute path
    key: str | None = None  # likewise, unless the certificate's file holds it
    tls_elsewhere: bool = False


class PageLink(msgspec.Struct, frozen=True):
    url: str  # with the token
    other_urls: list[str]  # at this machine's other addresses
    listen: str
    local_only: bool
    fingerprint: str | None  # SHA-256 of a self-signed certificate


class PageState(msgspec.Struct, frozen=True):
    enabled: bool
    listen: str | None
    error: str | None  # why it isn't being served, though enabled


@method("web.open")
class OpenPage(Call[PageLink]):
    """Serve it, now and in later runs."""

    exposure: Exposure | None = None  # None keeps the last
    rotate: bool = False


@method("web.close")
class ClosePage(Call[None]):
    pass


@method("web.state")
class GetPageState(Call[PageState]):
    pass
