"""The PostgreSQL journal, which several daemons share under a lease."""
