"""The stdio server. Its token's role decides which tools there are."""

import json
from importlib.metadata import version
from typing import Any

from mcp import types
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server

from tradeonce.actors.errors import InvalidInput, TradeonceError
from tradeonce.actors.limits import Budget
from tradeonce.mcp import wording
from tradeonce.mcp.catalogue import TOOLS
from tradeonce.mcp.tools import AgentClient, Result, Tools


async def serve(client: AgentClient, run: str | None, run_budget: Budget | None) -> None:
    async with client:
        access = await client.access()
        if access.role not in ("agent", "reader"):
            raise InvalidInput(
                f"the token {access.token} has the role {access.role}, which the rules for agents do not bind; "
                "set TRADEONCE_TOKEN to an agent's token, or to a reader's"
            )
        server = _server(Tools(client, run, run_budget), trades=access.role == "agent")
        async with stdio_server() as (reading, writing):
            await server.run(reading, writing, server.create_initialization_options())


def _server(tools: Tools, trades: bool) -> Server[Any]:
    offered = {tool.name: tool for tool in TOOLS if trades or (tool.annotations and tool.annotations.read_only_hint)}

    async def list_tools(_: Any, __: Any) -> types.ListToolsResult:
        return types.ListToolsResult(tools=list(offered.values()))

    async def call_tool(_: Any, asked: types.CallToolRequestParams) -> types.CallToolResult:
        try:
            if asked.name not in offered:
                raise InvalidInput(f"there is no tool {asked.name!r:.60}; these are: {', '.join(offered)}")
            result = await _call(getattr(tools, asked.name), offered[asked.name], asked.arguments or {})
            # An order's state is never an error, since hosts and models answer errors by trying again.
            failed = result.get("outcome") == "denied"
        except TradeonceError as error:
            result, failed = {"code": error.code, "message": wording.of_error(error)}, True
        text = types.TextContent(type="text", text=json.dumps(result, ensure_ascii=False))
        return types.CallToolResult(content=[text], structured_content=result, is_error=failed)

    instructions = wording.INSTRUCTIONS if trades else None
    return Server(
        "tradeonce",
        version=version("tradeonce"),
        instructions=instructions,
        on_list_tools=list_tools,
        on_call_tool=call_tool,
    )


async def _call(method: Any, tool: types.Tool, arguments: dict[str, Any]) -> Result:
    given = {name: value for name, value in arguments.items() if value is not None}
    try:
        calling = method(**given)
    except TypeError as error:
        takes = ", ".join(tool.input_schema["properties"]) or "nothing"
        raise InvalidInput(f"{tool.name} takes {takes}: {error}") from None
    result: Result = await calling
    return result
