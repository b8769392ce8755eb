"""Data reaches every storage member, cheaply, and old data never overwrites new."""

from itertools import pairwise

import pytest
import trio

from operit.api.chats import (
    ChatPart,
    DeleteChat,
    ImportChats,
    ListChats,
    RenameChat,
    SearchChats,
    StoredMessage,
)
from operit.api.messages import Message
from operit.api.settings import AddMemory, GetConfig, ListMemories, RemoveMemory, SetConfig
from operit.api.space import GetSyncStatus
from operit.api.turns import Send
from operit.client.connection import gather
from operit.link.errors import Code, OperitError
from operit.sync.exchange import Exchange
from operit.sync.service import SyncService
from tests.sim.model import say, switch


def conversation(number, count, size=100):
    ids = [f"{number:08x}{index:016x}" for index in range(count)]
    messages = [
        StoredMessage(key, parent, Message("user", "x" * size))
        for key, parent in zip(ids, [None, *ids], strict=False)
    ]
    return ChatPart(f"{number:024x}", f"chat {number}", messages)


def spy_on(monkeypatch, owner, name):
    """The times at which a method is called."""
    times, original = [], getattr(owner, name)

    async def spy(self, *arguments):
        times.append(trio.current_time())
        return await original(self, *arguments)

    monkeypatch.setattr(owner, name, spy)
    return times


async def test_a_write_is_pushed_along_at_once(sim):
    laptop, _, server = await sim.line("laptop", "relay", "server")
    await laptop.new_chat("fresh")
    await trio.sleep(0.01)
    assert await server.titles() == {"fresh"}


@pytest.mark.parametrize(
    ("bytes_per_second", "largest_kib"), [(10**5, range(200, 257)), (10**8, range(1900, 2049))]
)
async def test_deliveries_are_sized_to_the_line(sim, monkeypatch, bytes_per_second, largest_kib):
    async def deliver(self, page, original=Exchange._deliver):
        sizes.append(sum(page.sizes) >> 10)
        await original(self, page)

    laptop, server = await sim.line("laptop", "server")
    (cable := sim.cable(laptop, server)).cut()
    await laptop(ImportChats([conversation(number, 1, 50_000) for number in range(140)]))
    sizes = []
    monkeypatch.setattr(Exchange, "_deliver", deliver)
    cable.mend()
    cable.bytes_per_second = bytes_per_second

    await trio.sleep(120)

    assert await server.digest() == await laptop.digest()
    assert max(sizes) in largest_kib


async def test_the_next_page_is_read_while_one_is_delivered(sim, monkeypatch):
    async def deliver(self, page, original=Exchange._deliver):
        await original(self, page)
        if page.operations:
            read_ahead.append(page.position in read_from)

    async def read(self, position, original=Exchange._read_page):
        read_from.add(position)
        return await original(self, position)

    laptop, server = await sim.line("laptop", "server")
    (cable := sim.cable(laptop, server)).cut()
    await laptop(ImportChats([conversation(number, 1, 50_000) for number in range(30)]))
    read_from, read_ahead = set(), []
    monkeypatch.setattr(Exchange, "_deliver", deliver)
    monkeypatch.setattr(Exchange, "_read_page", read)
    cable.mend()
    cable.bytes_per_second = 10**5

    await trio.sleep(120)

    assert await server.digest() == await laptop.digest()
    assert len(read_ahead) > 3 and all(read_ahead[:-1])


async def test_a_page_that_cannot_be_read_does_not_hold_back_the_one_before(sim, monkeypatch):
    async def read(self, position, original=Exchange._read_page):
        if self._peer == server.id and position != first.setdefault("position", position):
            raise OperitError(Code.STORAGE_ERROR, "The disk has failed.")
        return await original(self, position)

    laptop, server = await sim.line("laptop", "server")
    (cable := sim.cable(laptop, server)).cut()
    await laptop(ImportChats([conversation(number, 1, 50_000) for number in range(30)]))
    first = {}
    monkeypatch.setattr(Exchange, "_read_page", read)
    cable.mend()
    cable.bytes_per_second = 10**5

    await trio.sleep(120)

    assert 0 < len(await gather(server.node, ListChats())) < 30


async def test_an_idle_space_makes_no_full_exchange_in_an_hour(sim):
    laptop, server = await sim.line("laptop", "server")
    await laptop.turn(await laptop.new_chat(), switch("server"), say("ok"))
    await trio.sleep(60)
    disk = []
    laptop.world.before_disk = server.world.before_disk = lambda: disk.append(trio.current_time())
    carried = sim.cable(laptop, server).carried
    carried.clear()

    await trio.sleep(3600)

    assert disk == []  # a full exchange reads the log
    assert sum(carried.values()) / 3600 < 100


async def test_backoff_doubles_from_2_to_60_seconds_and_is_reset_by_success(sim, monkeypatch):
    laptop, server = await sim.line("laptop", "server")

    async def refuse(*_):
        raise OperitError("DISK_FULL", "The disk is full.")

    attempts = spy_on(monkeypatch, Exchange, "_deliver")
    for gaps in ([2, 4, 8, 16, 32, 60, 60], [2, 4]):
        with monkeypatch.context() as patch:
            patch.setattr(SyncService, "take", refuse)
            attempts.clear()
            await laptop.new_chat()
            await trio.sleep(sum(gaps) + 1)
            assert [round(later - earlier) for earlier, later in pairwise(attempts)] == gaps
            assert (await laptop(GetSyncStatus())).peers[0].last_error == "The disk is full."
        await sim.settle(laptop, server)
        assert (await laptop(GetSyncStatus())).peers[0].last_error is None


@pytest.mark.parametrize("skew", [600, -600])
async def test_a_later_edit_beats_one_that_it_has_seen_whatever_the_clocks_say(sim, skew):
    laptop, server = await sim.line("laptop", "server")
    server.world.skew = skew
    chat = await laptop.new_chat()
    for number, device in enumerate([laptop, server, laptop, server]):
        await sim.settle(laptop, server)
        await device(RenameChat(chat, f"title {number}"))
        await device(SetConfig("user.editor", f"editor {number}"))
        await sim.settle(laptop, server)
        for reader in (laptop, server):
            assert await reader.titles() == {f"title {number}"}
            assert (await reader(GetConfig("user.editor"))).value == f"editor {number}"


async def test_a_catch_up_shows_progress_survives_a_cut_and_then_says_that_it_is_complete(sim):
    laptop, server = await sim.line("laptop", "server")
    await server.stop()
    for number in range(12):
        await laptop(ImportChats([conversation(number, 100, 5000)]))
    sim.cable(laptop, server).bytes_per_second = 500_000
    await server.start()
    await trio.sleep(5)
    (midway,) = (await server(GetSyncStatus())).peers
    assert midway.received and midway.ahead and not midway.complete
    sim.cable(laptop, server).cut()
    sim.cable(laptop, server).mend()

    await sim.settle(laptop, server)
    await trio.sleep(1)
    (done,) = (await server(GetSyncStatus())).peers
    assert done.complete and not done.ahead and sim.cable(laptop, server).carried["laptop"] < 8_000_000


async def test_a_write_too_large_to_sync_is_refused_at_its_origin(sim):
    laptop, _ = await sim.line("laptop", "server")
    chat = await laptop.new_chat()
    before = await laptop.digest()
    assert (await laptop.watch(Send(chat, "x" * 5_000_000)).rest()).status == "SYNC_OPERATION_TOO_LARGE"
    assert (await laptop.watch(Send(chat, "x" * 17_000_000)).rest()).status == "PEER_MESSAGE_TOO_LARGE"
    assert await laptop.digest() == before

    sim.model.intercept = lambda _: say("y" * 5_000_000)
    assert (await laptop.watch(Send(chat, "say a lot")).rest()).events[-1].code == "SYNC_OPERATION_TOO_LARGE"
    assert (await laptop.describe(chat)).status == "failed"


async def test_a_deleted_chat_leaves_every_disk_and_late_writes_do_not_bring_it_back(sim):
    laptop, relay, server = await sim.line("laptop", "relay", "server")
    await laptop.turn(
        chat := await laptop.new_chat("regrettable title"), switch("server"), say("regrettable words")
    )
    await sim.settle(laptop, relay, server)
    sim.cable(relay, server).cut()
    await laptop(DeleteChat(chat))
    await server.turn(chat, say("regrettable afterthought"))
    sim.cable(relay, server).mend()
    await sim.settle(laptop, relay, server)
    await sim.join(newcomer := await sim.device("newcomer"), server, laptop)
    await sim.settle(laptop, newcomer)

    assert await server.titles() == set()
    assert [device for device in sim.devices if device.holds("regrettable")] == []


async def test_a_removed_memory_leaves_every_disk(sim):
    laptop, server = await sim.line("laptop", "server")
    memory = await laptop(AddMemory("the safe's code is in the drawer"))
    await sim.settle(laptop, server)
    assert await server(ListMemories("SAFE")) == [memory]
    await server(RemoveMemory(memory.id[:6]))
    await sim.settle(laptop, server)
    assert not laptop.holds("drawer") and not server.holds("drawer")


async def test_a_folder_restored_from_a_backup_loses_nothing(sim):
    laptop, server = await sim.line("laptop", "server")
    backup = laptop.back_up()
    await laptop.new_chat("after the backup")
    await sim.settle(laptop, server)
    await laptop.stop()
    await server.stop()
    laptop.restore(backup)
    await (await laptop.start()).new_chat("after the restore")
    await server.start()
    await sim.settle(laptop, server)
    assert await laptop.titles() == await server.titles() == {"after the backup", "after the restore"}


async def test_a_backup_taken_in_mid_reply_adds_no_branch_when_it_is_restored(sim):
    laptop, server = await sim.line("laptop", "server")
    turn = laptop.begin(chat := await laptop.new_chat(), say("one two three four", pause=1))
    await turn.until("text", 2)
    backup = laptop.back_up()
    await turn.rest()
    await sim.settle(laptop, server)
    await laptop.stop()
    laptop.restore(backup)
    await laptop.start()
    await sim.settle(laptop, server)
    details = await laptop.describe(chat)
    assert (await laptop.texts(chat))[-1] == "one two three four" and details.status == "completed"
    assert details.branches == []


async def test_one_key_live_in_two_places_is_reported(sim):
    laptop, server = await sim.line("laptop", "server")
    await (clone := await sim.device("clone")).stop()
    clone.restore(server.back_up())
    await clone.start()

    async def warnings():
        return (await laptop.status()).warnings

    assert "in use in two places" in (await sim.eventually(warnings))[0]


async def test_importing_twice_adds_nothing_and_a_deleted_chat_comes_back_under_a_new_id(sim):
    laptop, server = await sim.line("laptop", "server")
    request = ImportChats([conversation(1, 3)])
    (first,), (concurrent,) = await laptop(request), await server(request)
    await sim.settle(laptop, server)
    assert first.chat_id == concurrent.chat_id and len(await laptop.texts(first.chat_id)) == 3
    assert (await laptop(request))[0].added == 0

    await laptop(DeleteChat(first.chat_id))
    (back,) = await laptop(request)
    assert back.chat_id != first.chat_id and back.added == 3 and (await laptop(request))[0].added == 0


@pytest.mark.parametrize("query", ["切换", "STRASSE", "e", "100%"])
async def test_search_finds_short_words_in_any_script_and_case(sim, query):
    (laptop,) = await sim.line("laptop")
    await laptop.watch(Send(chat := await laptop.new_chat("a"), "请切换设备, Straße, 100%")).rest()
    await laptop.new_chat("b")
    assert [found.chat_id for found in await gather(laptop.node, SearchChats(query))] == [chat]
