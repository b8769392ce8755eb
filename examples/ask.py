"""Ask one thing, and print the turn as it moves between devices: python ask.py TEXT"""

import sys

import trio

import operit


async def main(text: str) -> bool:
    async with operit.connect() as node:
        names = {device.node_id: device.name for device in await node.devices()}
        chat = await node.new_chat()
        async with node.send(chat.chat_id, text) as events:
            async for event in events:
                device = names.get(event.node_id, event.node_id)
                match event.event:
                    case "text":
                        print(event.text, end="", flush=True)
                    case "tool_call":
                        print(f"\n[{device}] {event.name} {event.arguments}")
                    case "approval_request" if event.approval_id:
                        reply = await trio.to_thread.run_sync(input, f"[{device}] {event.summary}\nAllow? ")
                        await node.answer(event.approval_id, allow=reply.lower().startswith("y"))
                    case "turn_finished":
                        print(f"\n[{device}] {event.status}")
                        return event.status == "completed"
    return False


if __name__ == "__main__":
    sys.exit(0 if trio.run(main, sys.argv[1]) else 1)
