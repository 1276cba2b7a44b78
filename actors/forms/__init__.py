"""Parents: decisions that are carried out as child intents, under keys derived from their own."""
