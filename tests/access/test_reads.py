"""How much a connection asks of its socket at once."""

import pytest
import trio

from operit.access.network import _Transport


@pytest.mark.trio
async def test_reads_grow_with_a_burst_and_shrink_after_it():
    class Socket:
        send_all = aclose = None

        async def receive_some(self, max_bytes):
            asked.append(max_bytes >> 10)
            return bytes(min(max_bytes, next(waiting)))

    asked, waiting = [], iter([10, *[10**6] * 5, 10, 10])
    transport = _Transport(Socket(), trio.Event())
    for _ in range(8):
        await transport.receive_some(256 << 10)

    assert asked == [4, 4, 16, 64, 256, 256, 256, 4]
