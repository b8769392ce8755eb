"""Print each device's state and how many tool calls it has run in recent chats: python report.py"""

from collections import Counter

import trio

import operit


async def main() -> None:
    async with operit.connect() as node:
        calls = Counter[str]()
        for chat in (await node.chats())[:20]:
            for stored in await node.messages(chat.chat_id):
                calls[stored.node_id] += len(stored.message.calls)
        for device in await node.devices():
            state = "reachable" if device.reachable else "away"
            print(f"{device.name}: {state}, tool calls: {calls[device.node_id]}")


if __name__ == "__main__":
    trio.run(main)
