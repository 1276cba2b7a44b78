"""`tradeonce mcp`."""

from typing import Annotated

from typer import Option

from tradeonce.actors.errors import InvalidInput


def mcp(
    account: Annotated[str | None, Option(help="Needed if the token has several. Also TRADEONCE_ACCOUNT.")] = None,
    run: Annotated[
        str | None, Option(envvar="TRADEONCE_RUN", help="This run's name. Its budget lasts as long as the name.")
    ] = None,
    max_orders: Annotated[int | None, Option(min=0, help="The most orders in this run.")] = None,
    max_notional: Annotated[str | None, Option(metavar="AMOUNT", help="The most notional in this run.")] = None,
    retry_for: Annotated[float, Option(min=0, metavar="SECONDS", help="How long to look for a daemon.")] = 8.0,
) -> None:
    """Serve trading tools to an AI agent over stdio, with the daemon and token in TRADEONCE_URL and TRADEONCE_TOKEN."""
    import anyio

    from tradeonce.actors.limits import Budget
    from tradeonce.actors.values import tag

    try:
        from tradeonce.mcp.server import serve
        from tradeonce.mcp.tools import AgentClient
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] != "mcp":
            raise
        raise InvalidInput("this needs the MCP SDK; install it with: pip install 'tradeonce[mcp]'") from None
    budget = None if max_orders is None and max_notional is None else Budget(orders=max_orders, notional=max_notional)
    if budget is not None and not run:
        # A name made up here would renew the budget whenever the host restarted this process.
        raise InvalidInput("a run's budget needs the run's name; add --run NAME")
    anyio.run(serve, AgentClient(account=account, retry_for=retry_for), tag("run", run), budget)


COMMANDS = (mcp,)
