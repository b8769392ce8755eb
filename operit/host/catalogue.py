"""The tools that every device has."""

from operit.host import editing, finding, reading, shell, transfer, web
from operit.host.toolkit import Use, tool
from operit.host.tools import ToolResult


@tool("run_shell", "command", subject="command")
async def run_shell(arguments: shell.RunShell, use: Use) -> ToolResult:
    return await shell.run_shell(use.tasks, arguments, use.job, use.folder, await use.environment())


@tool("read_task", "own")
async def read_task(arguments: shell.ReadTask, use: Use) -> ToolResult:
    return await shell.read_task(use.tasks, arguments, use.job)


@tool("wait_task", "own")
async def wait_task(arguments: shell.WaitTask, use: Use) -> ToolResult:
    return await shell.wait_task(use.tasks, arguments, use.job)


@tool("stop_task", "own")
async def stop_task(arguments: shell.StopTask, use: Use) -> ToolResult:
    return await shell.stop_task(use.tasks, arguments, use.job)


TOOLS = (
    reading.read_file,
    editing.write_file,
    editing.edit_file,
    finding.list_files,
    finding.glob_files,
    finding.search_files,
    run_shell,
    read_task,
    wait_task,
    stop_task,
    web.http_fetch,
    transfer.share_file,
    transfer.fetch_file,
)
