"""The members, roles and name of a Space, and what each command does to them. No I/O."""

from typing import Literal, assert_never

import msgspec
from msgspec.structs import replace

from operit.api.rights import CAPABILITIES, EXECUTE, MANAGE, RELAY, STORAGE
from operit.link.codec import decode
from operit.space import commands
from operit.space.commands import Application, Command, Profile

ADMIN = "admin"
USER = "user"
NO_ROLE = "(none)"  # after two demotions that disagree. No role can have this name


class Role(msgspec.Struct, frozen=True):
    capabilities: tuple[str, ...]
    defined_by: str | None = None  # an operation's id; None if built in


BUILT_IN_ROLES = {
    ADMIN: Role(("*",)),
    USER: Role((STORAGE, EXECUTE, RELAY)),
    "relay": Role((STORAGE, RELAY)),
    "edge": Role((EXECUTE,)),
    "courier": Role((RELAY,)),
}


class Member(msgspec.Struct, frozen=True):
    profile: Profile
    role: str
    granted_by: str | None  # the operation that gave it this role; None if it fell to it for want of an admin
    came_from: str = ""  # a Space's id
    connected: bool = True


class FormerMember(msgspec.Struct, frozen=True):
    name: str
    departure: str  # the operation that proves it
    moved_to: str | None = None  # the Space that it was merged into


class JoinRecord(msgspec.Struct, frozen=True):
    application: Application
    applicant: str
    gateway: str
    state: Literal["pending", "rejected", "cancelled", "admitted"] = "pending"


class Policy(msgspec.Struct):
    """Treated as frozen once a replay has returned it."""

    space_id: str
    name: str = ""
    members: dict[str, Member] = {}  # in order of admission
    former: dict[str, FormerMember] = {}
    roles: dict[str, Role] = msgspec.field(default_factory=BUILT_IN_ROLES.copy)
    requests: dict[str, JoinRecord] = {}
    admitted_requests: frozenset[str] = frozenset()
    ever_removed: frozenset[str] = frozenset()
    demoted: frozenset[str] = frozenset()  # those that another node has ever unseated; the last to inherit
    unconfirmed: frozenset[str] = frozenset()  # admins who left or stepped down, awaiting a `Confirm`
    merges: dict[str, commands.Merge] = {}  # by operation id; they take effect in `settled`

    def can(self, node_id: str, capability: str) -> bool:
        member = self.members.get(node_id)
        role = member and self.roles.get(member.role)
        return bool(role and (capability in role.capabilities or "*" in role.capabilities))

    def stores(self, node_id: str) -> bool:
        return self.can(node_id, STORAGE) and self.members[node_id].profile.runs_storage

    def can_run_chats(self, node_id: str) -> bool:
        return self.stores(node_id) and self.can(node_id, EXECUTE)

    def is_connected(self, node_id: str) -> bool:
        return node_id in self.members and self.members[node_id].connected

    def admins(self) -> list[str]:
        return [node_id for node_id in self.members if self.can(node_id, MANAGE)]

    def name_of(self, node_id: str) -> str:
        if member := self.members.get(node_id):
            return member.profile.name
        return self.former[node_id].name if node_id in self.former else node_id[:8]

    def destination_of(self, node_id: str) -> str | None:
        return self.former[node_id].moved_to if node_id in self.former else None

    def includes(self, node_id: str) -> bool:
        """As a member, or as one who went on with the Space into another."""
        return node_id in self.members or self.destination_of(node_id) is not None

    def copy(self) -> "Policy":
        tables = ("members", "former", "roles", "requests", "merges")
        return replace(self, **{table: getattr(self, table).copy() for table in tables})

    def apply(self, operation_id: str, author: str, command: Command) -> None:
        """Whether the author may is not asked here. Concurrent commands can leave this one nothing to do."""
        match command:
            case commands.Found(profile):
                self.name = profile.name
                self.members[author] = Member(profile, ADMIN, operation_id)
            case commands.Rename(name):
                self.name = name
            case commands.SetProfile(profile):
                self.amend(author, profile=profile)
            case commands.Ask(signed):
                application = decode(signed.body, Application)
                self.requests.setdefault(application.id, JoinRecord(application, signed.signer, author))
            case commands.Withdraw(request):
                self._close(request, "cancelled")
            case commands.Refuse(request):
                self._close(request, "rejected")
            case commands.Admit():
                self._admit(operation_id, command)
            case commands.Merge():
                self.merges[operation_id] = command
            case commands.SetRole(node, role):
                self.amend(node, role=role, granted_by=operation_id)
            case commands.SetCapabilities(role, capabilities):
                self.roles[role] = Role(capabilities, operation_id)
            case commands.SetConnection(node, connected):
                self.amend(node, connected=connected)
            case commands.Remove(node):
                self.ever_removed |= {node}
                self._drop(node, operation_id)
            case commands.Depart():
                self._drop(author, operation_id)
            case commands.Confirm(node):
                self.unconfirmed -= {node}
            case _:
                assert_never(command)

    def without_gains(self, command: Command) -> Command | None:
        """As much of a revocation as gives nobody a capability."""
        match command:
            case commands.SetRole(node, role) if node in self.members and not self.can(node, MANAGE):
                old, new = self._capabilities(self.members[node].role), self._capabilities(role)
                if new <= old:
                    return command
                return None if old <= new else commands.SetRole(node, NO_ROLE)
            case commands.SetCapabilities(role, capabilities) if MANAGE not in self._capabilities(role):
                kept = self._capabilities(role) & set(capabilities)
                return replace(command, capabilities=tuple(sorted(kept)))
        return command

    def settled(self, *, with_merges: bool = True) -> "Policy":
        """The two rules that need the whole log: who has moved away, and who stands in for a lost admin."""
        policy = self.copy()
        for operation_id, merge in self.merges.items() if with_merges else ():
            # Each Space admitted the other at the same time. The lower id survives.
            crossed = [
                node_id
                for node_id, member in policy.members.items()
                if member.came_from == merge.into and node_id not in merge.nodes
            ]
            if not crossed or merge.into < self.space_id:
                for node_id in (*merge.nodes, *crossed):
                    policy._drop(node_id, operation_id, merge.into)
        if not policy.admins():
            users = [node_id for node_id, member in policy.members.items() if member.role == USER]
            storers = [node_id for node_id in policy.members if policy.can(node_id, STORAGE)]
            # Or an admin that was demoted would only have to backdate the fall of the others.
            users.sort(key=self.demoted.__contains__)
            storers.sort(key=self.demoted.__contains__)
            for heir in (users + storers)[:1]:
                policy.amend(heir, role=ADMIN, granted_by=None)
        return policy

    def amend(self, node_id: str, **fields: object) -> None:
        if node_id in self.members:
            self.members[node_id] = replace(self.members[node_id], **fields)

    def _capabilities(self, role: str) -> set[str]:
        held = self.roles[role].capabilities if role in self.roles else ()
        return set(CAPABILITIES if "*" in held else held)

    def _close(self, request: str, state: str) -> None:
        if request in self.requests and request not in self.admitted_requests:
            self.requests[request] = replace(self.requests[request], state=state)

    def _admit(self, operation_id: str, admit: commands.Admit) -> None:
        # Two admins can approve one request; the second must not bring back whom the first has since removed.
        if admit.request in self.admitted_requests:
            return
        self._close(admit.request, "admitted")
        self.admitted_requests |= {admit.request}
        for node_id, profile in admit.nodes.items():
            if node_id == admit.applicant or node_id not in self.ever_removed:
                if self._undo_move(node_id) or node_id not in self.members:
                    self.members.pop(node_id, None)
                    self.members[node_id] = Member(profile, admit.role, operation_id, admit.source)
                self.former.pop(node_id, None)

    def _undo_move(self, node_id: str) -> bool:
        moves = {key: merge for key, merge in self.merges.items() if node_id in merge.nodes}
        for key, merge in moves.items():
            self.merges[key] = replace(merge, nodes=tuple(node for node in merge.nodes if node != node_id))
        return bool(moves)

    def _drop(self, node_id: str, operation_id: str, moved_to: str | None = None) -> None:
        if member := self.members.pop(node_id, None):
            self.former[node_id] = FormerMember(member.profile.name, operation_id, moved_to)
