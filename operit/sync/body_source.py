"""Sending file bodies to other storage members. Each is checked before any of it leaves."""

from contextlib import aclosing

from operit.link.dispatch import Context, Emit, handler
from operit.link.errors import Code, OperitError
from operit.link.world import World
from operit.routing.reach import Reach
from operit.store.blobs import Blobs
from operit.store.chunks import in_slices, read_chunks, read_pieces
from operit.sync.methods import ReadBlob, ReadSmallBlobs
from operit.sync.partners import require_storage


class BodySource:
    """The serving side of `BodySync`."""

    def __init__(self, reach: Reach, blobs: Blobs, world: World) -> None:
        self._reach = reach
        self._blobs = blobs
        self._world = world

    @handler
    async def read(self, request: ReadBlob, context: Context, emit: Emit[bytes]) -> None:
        require_storage(self._reach, context.origin)
        if request.length is not None:
            await emit(b"")
        if not request.continued:
            await self._check([request.digest])
        if not self._blobs.holds(request.digest):
            raise OperitError(Code.BLOB_MISSING, "That device has no good copy of this body.")
        path = self._blobs.path(request.digest)
        async for chunk in read_chunks(path, self._world, request.offset, request.length):
            require_storage(self._reach, context.origin)
            await emit(chunk)

    @handler
    async def read_small(self, request: ReadSmallBlobs, context: Context, emit: Emit[list[bytes]]) -> None:
        require_storage(self._reach, context.origin)
        await emit([])
        for digests in in_slices(request.digests):  # The receiver writes each while the next is read.
            await self._check(digests)
            paths = [self._blobs.path(digest) for digest in digests if self._blobs.holds(digest)]
            async with aclosing(read_pieces(paths, self._world, first_only=True)) as batches:
                async for pieces in batches:
                    require_storage(self._reach, context.origin)
                    await emit([piece.data for piece in pieces])

    async def _check(self, digests: list[str]) -> None:
        """Not those known to be damaged, which a peer that lacks them asks for again and again."""
        await self._blobs.check(filter(self._blobs.holds, digests))
