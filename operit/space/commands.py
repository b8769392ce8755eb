"""What can be written in a Space's control log. The field limits are checked whenever one is decoded."""

from typing import Annotated

import msgspec

from operit.access.keys import NodeId, Signed
from operit.store.operations import Time

MAX_MEMBERS = 256
APPLICATION = b"operit application"  # the purpose of an application's signature

Text = Annotated[str, msgspec.Meta(max_length=64, pattern=r"\A[^\x00-\x1f\x7f-\x9f]*\Z")]
Title = Annotated[
    str, msgspec.Meta(max_length=64, pattern=r"\A[^\x00-\x20\x7f-\x9f][^\x00-\x1f\x7f-\x9f]*\Z")
]
RoleName = Annotated[str, msgspec.Meta(pattern=r"\A[a-z][a-z0-9_-]{0,31}\Z")]
Id = Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{1,64}\Z")]


class Profile(msgspec.Struct, frozen=True):
    name: Title
    user: Text
    platform: Text
    version: Text
    runs_storage: bool


Profiles = Annotated[dict[NodeId, Profile], msgspec.Meta(max_length=MAX_MEMBERS)]


class Application(msgspec.Struct, frozen=True):
    """Signed by the applicant, an admin of the source Space."""

    id: Id
    source: Id
    target: Id
    nodes: Profiles  # the whole source Space, the applicant included
    expires_at: Time


class Found(msgspec.Struct, frozen=True, tag="found"):
    """The first operation. Its id is the Space's id, so nobody else can claim to have founded it."""

    profile: Profile
    nonce: Id


class Rename(msgspec.Struct, frozen=True, tag="rename"):
    name: Title


class SetProfile(msgspec.Struct, frozen=True, tag="profile"):
    profile: Profile


class Ask(msgspec.Struct, frozen=True, tag="ask"):
    """Logged by the gateway, so that every admin sees the request and none has to be online."""

    application: Signed


class Withdraw(msgspec.Struct, frozen=True, tag="withdraw"):
    request: Id


class Refuse(msgspec.Struct, frozen=True, tag="refuse"):
    request: Id


class Admit(msgspec.Struct, frozen=True, tag="admit"):
    """Complete in itself, since the `Ask` may turn out to be void."""

    request: Id
    source: Id
    applicant: NodeId
    nodes: Profiles
    role: RoleName


class Merge(msgspec.Struct, frozen=True, tag="merge"):
    """Logged in the source Space: these members have been admitted to another."""

    into: Id
    nodes: Annotated[tuple[NodeId, ...], msgspec.Meta(max_length=MAX_MEMBERS)]


class SetRole(msgspec.Struct, frozen=True, tag="role"):
    node: NodeId
    role: RoleName


class SetCapabilities(msgspec.Struct, frozen=True, tag="define_role"):
    role: RoleName
    capabilities: Annotated[tuple[Text, ...], msgspec.Meta(max_length=16)]


class SetConnection(msgspec.Struct, frozen=True, tag="connection"):
    node: NodeId
    connected: bool


class Remove(msgspec.Struct, frozen=True, tag="remove"):
    node: NodeId


class Depart(msgspec.Struct, frozen=True, tag="leave"):
    pass


class Confirm(msgspec.Struct, frozen=True, tag="confirm"):
    """Another admin has seen `node` leave or step down, and voids whatever it backdates from now on.

    The step itself voids nothing: signed on a folder restored from an old backup, it would undo
    everything that the node had done since.
    """

    node: NodeId


Command = (
    Found
    | Rename
    | SetProfile
    | Ask
    | Withdraw
    | Refuse
    | Admit
    | Merge
    | SetRole
    | SetCapabilities
    | SetConnection
    | Remove
    | Depart
    | Confirm
)
