"""The soak's users. They work through real clients, on a real shell, and note what was acknowledged."""

import itertools
from collections import Counter

from operit.api.chats import ListChats, NewChat, ReadChat
from operit.api.files import ListFiles, PutFiles, Upload
from operit.api.settings import AddMemory, ListMemories
from operit.api.turns import Send
from operit.client.connection import connect, gather
from operit.link.errors import OperitError
from tests.cli.harness import script, shell, switch

RAN = "ran.txt"  # in each workspace: a line for each command that ran there
_OPEN_CHATS = 6
_TURNS_PER_CHAT = 8


class Users:
    def __init__(self, nodes, rng):
        self.acknowledged = []  # marks, each of which is in no other text
        self.outcomes = Counter()
        self._nodes, self._rng = nodes, rng
        self._chats = []  # each once for each turn that it has yet to get
        self._marks = itertools.count()

    async def act(self):
        node = self._rng.choice(self._nodes)
        (action,) = self._rng.choices([self._send, self._remember, self._put_file], [4, 1, 1])
        try:
            async with connect(node.identity) as client:
                self.outcomes[await action(client, f"mark{next(self._marks)}x")] += 1
        except OperitError as error:
            self.outcomes[error.code] += 1

    async def _send(self, client, mark):
        rng = self._rng
        if len(set(self._chats)) < _OPEN_CHATS:
            chat = (await client.call(NewChat())).chat_id
            self._chats += [chat] * _TURNS_PER_CHAT
        chat = self._chats.pop(rng.randrange(len(self._chats)))
        first, second = (shell(f"echo {mark}{step} >> {RAN}") for step in "ab")
        text = script(first, switch(rng.choice(self._nodes).name), second, "That is done now.")
        async with client.watch(Send(chat, text)) as events:
            async for event in events:
                if event.event == "turn_started":
                    self.acknowledged.append(mark)
                elif event.event in ("handoff", "takeover"):
                    self.outcomes[event.event] += 1
        return f"turn {event.status}"

    async def _remember(self, client, mark):
        await client.call(AddMemory(mark))
        self.acknowledged.append(mark)
        return "memory"

    async def _put_file(self, client, mark):
        async def chunks():
            yield self._rng.randbytes(100_000)
            yield b""

        await client.push(PutFiles(f"files/{mark}", [Upload("")]), chunks())
        self.acknowledged.append(mark)
        return "file"


async def all_data(node):
    """As its user would read it."""
    async with connect(node.identity) as client:
        chats = sorted(chat.chat_id for chat in await gather(client, ListChats()))
        return {
            "memories": sorted(memory.text for memory in await client.call(ListMemories())),
            "files": await gather(client, ListFiles("files")),
            "chats": {chat: await gather(client, ReadChat(chat, everything=True)) for chat in chats},
        }


def commands_run(nodes):
    files = [node.workspace / RAN for node in nodes]
    return Counter(line for file in files if file.exists() for line in file.read_text().split())
