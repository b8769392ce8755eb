"""One node: the actor tree. Wiring only."""

from collections.abc import Sequence
from functools import partial

import trio

from operit.access.addresses import Address
from operit.access.discovery import Discovery
from operit.access.home import Identity
from operit.access.keys import DeviceKey
from operit.access.local import LOOPBACK, LocalEndpoint, greet_local
from operit.host.device import DeviceHost
from operit.journal.journals import Journals
from operit.link.errors import ungrouped
from operit.link.supervise import outliving
from operit.node.lock import identity_lock
from operit.node.machine import Machine, this_machine
from operit.node.mesh import Mesh
from operit.node.options import Options, Ready
from operit.node.setup import load_key, publish_endpoint, settle_options
from operit.node.storage import Storage
from operit.services.approvals import ApprovalService
from operit.services.health import HealthService
from operit.services.host import PermissionService, ProjectService
from operit.services.joining import JoinService
from operit.services.journals import JournalService
from operit.services.mcp import McpService
from operit.services.notifier import Notifier
from operit.services.pairing import PairingService
from operit.services.space import SpaceService
from operit.services.status import StatusService
from operit.services.stored import SpaceFiles, StorageSlot
from operit.services.tasks import TaskService
from operit.space.spaces import Spaces
from operit.store.layout import CONTROL
from operit.store.local import ControlStore, LocalValue, open_control_store


async def run_node(
    identity: Identity,
    options: Options,
    machine: Machine | None = None,
    *,
    guests: Sequence[object] = (),
    task_status: trio.TaskStatus[Ready] = trio.TASK_STATUS_IGNORED,
) -> None:
    """Until it is cancelled, or a client asks it to stop. It creates the identity on first use.

    `guests` are services from the layers above, whose methods it serves too.
    """
    machine = machine or this_machine()
    world = machine.world
    identity.create()
    with identity_lock(identity), ungrouped():
        key = load_key(identity, world)
        journals = Journals(identity.runtime, world)
        async with (
            open_control_store(identity.runtime / CONTROL.path, world) as control,
            outliving(journals.run),
        ):
            await _run_actors(identity, options, machine, key, control, journals, guests, task_status)


async def _run_actors(
    identity: Identity,
    options: Options,
    machine: Machine,
    key: DeviceKey,
    control: ControlStore,
    journals: Journals,
    guests: Sequence[object],
    task_status: trio.TaskStatus[Ready],
) -> None:
    world, slot = machine.world, StorageSlot()
    remembered = LocalValue[Options](control, "options", Options, Options())
    setup = settle_options(identity, options, remembered.value, machine)
    spaces = Spaces(key, setup.profile, control, journals.audit, world)
    await spaces.settle()
    mesh = Mesh(key, spaces, control, journals.audit, machine)
    device = DeviceHost(
        control,
        journals,
        world,
        node_id=key.node_id,
        device_name=lambda: setup.profile.name,
        workspace=setup.workspace,
        runtime=identity.home / "runtime",
        shared=SpaceFiles(slot, world),
    )

    async with machine.open_provider() as provider, outliving(device.serve), trio.open_nursery() as nursery:
        host = machine.host or device
        storage = Storage(identity.runtime, mesh, slot, control, journals, device, host, provider, world)
        await nursery.start(storage.run)  # store, sync, executors
        nursery.start_soon(mesh.announcer.run)  # route table
        nursery.start_soon(mesh.reach.run_loopback, mesh.router.serve_self)
        nursery.start_soon(spaces.keep_settled)  # control log
        nursery.start_soon(mesh.applicant.run, mesh.exchange.reconcile)  # joins
        listen = await nursery.start(setup.listen_on, machine.network, mesh.greet)  # peer links
        assert isinstance(listen, Address)
        discovery = Discovery(key.node_id, listen) if machine.mdns and not listen.is_loopback else None
        notifier = Notifier(control, mesh.reach, device.environment)
        # Before the next checkpoint, so that no request finds a method missing.
        mesh.dispatcher.add(
            *_services(mesh, device, journals, slot, listen, discovery),
            *guests,
            notifier,
            HealthService(mesh.peers, mesh.reach, device.environment, world),
            StatusService(
                mesh.reach,
                mesh.forwarder,
                mesh.applicant,
                slot,
                nursery.cancel_scope,
                identity=identity.name,
                listen=str(listen),
                workspace=str(setup.workspace),
            ),
        )
        nursery.start_soon(mesh.dial, discovery)  # more peer links
        nursery.start_soon(notifier.run)

        secret = world.random_bytes(32)
        greet_client = greet_local(key, secret, mesh.router.serve_client, world)
        local = await nursery.start(machine.network.listen, Address(LOOPBACK, 0), greet_client)
        assert isinstance(local, Address)
        await remembered.set(setup.options(listen, identity))
        await world.run_blocking(
            partial(publish_endpoint, identity, LocalEndpoint(local.port, key.node_id, secret))
        )
        task_status.started(Ready(key.node_id, setup.profile.name, str(listen)))


def _services(
    mesh: Mesh,
    device: DeviceHost,
    journals: Journals,
    slot: StorageSlot,
    listen: Address,
    discovery: Discovery | None,
) -> list[object]:
    """Those that need no stored data. `Storage` has the rest."""
    members, permissions = mesh.members, device.permissions

    def may_read_tasks(node_id: str) -> bool:
        return permissions.trusts(node_id) or (permissions.admins_may_answer and members.is_admin(node_id))

    return [
        PairingService(mesh.peers, members, mesh.gateway, mesh.applicant, listen, discovery),
        JoinService(mesh.spaces, members, mesh.peers, mesh.exchange, mesh.gateway, mesh.applicant, slot),
        SpaceService(mesh.spaces, members, mesh.reach),
        ApprovalService(device.approvals, members),
        PermissionService(permissions, members, journals.audit),
        ProjectService(device.projects, device.environment),
        McpService(device.mcp),
        TaskService(device.tasks, members.other_caller, may_read_tasks, permissions.trusts),
        JournalService(journals, slot.resolve_chat),
    ]
