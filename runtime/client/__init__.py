"""`Runtime`'s calls from elsewhere: over the daemon's API, and from code that cannot await."""

from tradeonce.client.blocking import BlockingClient, BlockingRuntime
from tradeonce.client.link import OutcomeUnknown, Unreachable
from tradeonce.client.remote import Client

__all__ = ["BlockingClient", "BlockingRuntime", "Client", "OutcomeUnknown", "Unreachable"]
