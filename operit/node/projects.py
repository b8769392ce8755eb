"""Wiring for projects that travel, and for undo."""

from functools import partial

from operit.access.home import Identity
from operit.host.device import DeviceHost
from operit.host.trees.trees import TreePlaces
from operit.journal.audit import Audit
from operit.link.signal import Latest
from operit.link.world import World
from operit.routing.members import Members
from operit.services.changes import ChangeService
from operit.services.own_changes import OwnChangeService
from operit.store.layout import TREES
from operit.store.store import Store
from operit.turns.carrying import Carrying
from operit.turns.closing import Closing, publish_changes
from operit.turns.executors import Executions
from operit.turns.handoff import Handoffs
from operit.turns.shipping import Receiving, Sending


def tree_places(identity: Identity) -> TreePlaces:
    return TreePlaces(
        database=identity.runtime.resolve() / TREES.path / "trees.db",
        copies=identity.copies.resolve(),
        kept=identity.kept.resolve(),
        runtime=(identity.home / "runtime").resolve(),
    )


class Travel:
    def __init__(
        self, *, device: DeviceHost, members: Members, store: Store, handoffs: Handoffs, world: World
    ) -> None:
        self._device = device
        self._members = members
        self._store = store
        self._world = world
        self._publish = partial(publish_changes, undo=device.undo, store=store)
        self.sending = Sending(members=members, trees=device.trees, world=world)
        self.carrying = Carrying(
            members=members,
            store=store,
            prepare=handoffs.prepare,
            sending=self.sending,
            trees=device.trees,
            copies=device.copies,
            projects=device.projects,
            gate=device.gate,
            publish=self._publish,
            world=world,
        )
        self.closing = Closing(
            store=store,
            recorder=device.recorder,
            publish=self._publish,
            survey=self.carrying.survey,
            name_of=members.name_of,
        )

    def services(self, executions: Latest[Executions], audit: Audit) -> list[object]:
        device, members, store = self._device, self._members, self._store
        receiving = Receiving(
            members=members,
            store=store,
            receiver=device.receiver,
            gate=device.gate,
            projects=device.projects,
            copies=device.trees.places.copies,
            publish=self._publish,
            world=self._world,
        )
        own_changes = OwnChangeService(
            members=members,
            store=store,
            undo=device.undo,
            executions=executions,
            may_answer=lambda node_id: device.permissions.lets_answer(
                node_id, is_admin=members.is_admin(node_id)
            ),
            publish=self._publish,
            audit=audit,
        )
        changes = ChangeService(members=members, store=store, world=self._world)
        return [self.sending, receiving, self.carrying, own_changes, changes]
