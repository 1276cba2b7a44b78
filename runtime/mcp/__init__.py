"""`tradeonce mcp`: tools for a model. The rules are the daemon's; this only asks it and puts its answers in words."""
