"""Messages, ports, state machines and the actors around them. Nothing here knows a broker or a database."""
