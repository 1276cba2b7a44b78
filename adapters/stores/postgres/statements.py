"""The SQL that is particular to PostgreSQL. Each journal is a schema, which the connection's search path names."""

from tradeonce.adapters.stores.schema import FORMAT, TABLES, Table, definitions

_CASTS = {int: "bigint", float: "float8", str: "text"}
_DURABLE = "current_setting('fsync') = 'on' AND current_setting('synchronous_commit') != 'off'"
_NOW = "clock_timestamp()"
_STARTED = "pg_postmaster_start_time()"
_HERE = f"written = {_NOW}, started = {_STARTED}"

SURVEY = """SELECT current_setting('fsync'), current_setting('synchronous_commit'), current_setting('server_encoding'),
    count(*), count(*) FILTER (WHERE relname IN ('writer', 'standbys')), count(*) FILTER (WHERE relpersistence != 'p')
    FROM pg_class WHERE relkind = 'r' AND relnamespace = to_regnamespace(?)"""

_DEFINITIONS = ";\n".join(
    [
        f"""CREATE TABLE writer (format bigint NOT NULL, epoch bigint NOT NULL, holder text NOT NULL,
            commits bigint NOT NULL, expires timestamptz NOT NULL, written timestamptz NOT NULL,
            home oid NOT NULL, started timestamptz NOT NULL);
        INSERT INTO writer VALUES ({FORMAT}, 0, '', 0, {_NOW}, {_NOW}, 'writer'::regclass, {_STARTED});
        CREATE TABLE standbys (daemon text PRIMARY KEY, leads bigint NOT NULL, since timestamptz NOT NULL,
            seen timestamptz NOT NULL)""",
        *definitions(_CASTS | {str: 'text COLLATE "C"'}, {}),
    ]
)


def create(schema: str) -> str:
    """Daemons that start together take turns, and the later ones find it made."""
    return f"""DO $$ BEGIN
        PERFORM pg_advisory_xact_lock(hashtext('{schema}'));
        IF NOT EXISTS (SELECT FROM pg_namespace WHERE '"' || nspname || '"' = '{schema}') THEN
            CREATE SCHEMA {schema};
        END IF;
        IF NOT EXISTS (SELECT FROM pg_tables WHERE '"' || schemaname || '"' = '{schema}') THEN {_DEFINITIONS}; END IF;
    END $$"""


def swap(schema: str, staged: str, kept: str) -> str:
    """Having no home tells the next writer that this is a copy."""
    return f"""DO $$ BEGIN
        UPDATE {staged}.writer SET home = 0;
        IF to_regnamespace('{schema}') IS NOT NULL THEN ALTER SCHEMA {schema} RENAME TO {kept}; END IF;
        ALTER SCHEMA {staged} RENAME TO {schema};
    END $$"""


WRITER = "SELECT format, epoch, holder, commits FROM writer"

# A copy is in another table than the last writer's (a restore), or on another server that was already up (a failover).
VACANCY = f"""SELECT extract(epoch FROM expires - {_NOW})::float8,
    home != tableoid OR (started != {_STARTED} AND {_STARTED} < written) FROM writer"""

# For a moment, a free journal is left to a standby that leads fewer.
CLAIM = f"""UPDATE writer SET epoch = epoch + 1, holder = ?, commits = 0, expires = {_NOW} + make_interval(secs => ?),
        home = tableoid, {_HERE}
    WHERE expires <= {_NOW} AND (expires < {_NOW} - interval '0.75 s'
        OR NOT EXISTS (SELECT FROM standbys WHERE daemon != ? AND leads < ? AND seen > {_NOW} - interval '1 s'))
    RETURNING epoch"""

# A shared lock keeps nobody waiting. It shows which writers still have a connection.
WEAR_BADGE = "SELECT pg_advisory_lock_shared(hashtext(current_schema()), {badge})"

PREDECESSORS = """SELECT pid, coalesce(host(client_addr), 'an unknown address')
    FROM pg_locks LEFT JOIN pg_stat_activity USING (pid)
    WHERE locktype = 'advisory' AND objsubid = 2 AND classid = hashtext(current_schema())::oid AND objid::bigint != ?
        AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"""

JOURNALS = """SELECT substr(nspname, 11) FROM pg_class JOIN pg_namespace AS space ON space.oid = relnamespace
    WHERE starts_with(nspname, 'tradeonce_') AND relname = 'facts'
        AND has_schema_privilege(space.oid, 'USAGE') AND has_table_privilege(pg_class.oid, 'SELECT') ORDER BY 1"""

RELEASE = f"UPDATE writer SET expires = least(expires, {_NOW}), holder = '' WHERE holder = ?"

STAND_BY = f"""SET LOCAL synchronous_commit = off;
    DELETE FROM standbys WHERE seen < {_NOW} - interval '2 s';
    INSERT INTO standbys VALUES (?, ?, {_NOW}, {_NOW})
    ON CONFLICT (daemon) DO UPDATE SET leads = excluded.leads, seen = excluded.seen"""

WAITING = f"SELECT FROM standbys WHERE daemon != ? AND seen > {_NOW} - interval '1 s'"

IDLER = f"""SELECT daemon FROM standbys WHERE daemon != ? AND leads <= ? AND seen > {_NOW} - interval '1 s'
    AND since < {_NOW} - make_interval(secs => ?)"""

# Writes a commit record, and so waits for the disk and any synchronous replica, but changes no row.
SYNC = "SELECT pg_logical_emit_message(true, 'tradeonce', '')"


def _each(name: str) -> str:
    return f"ours, jsonb_array_elements($5 -> '{name}') AS cells"


def _insert(name: str, table: Table) -> str:
    cells = ", ".join(f"(cells ->> {index})::{_CASTS[kind]}" for index, kind in enumerate(table.columns.values()))
    return f"INSERT INTO {name} SELECT {cells} FROM {_each(name)} {table.on_conflict}"


_WRITES = [
    *(_insert(name, table) for name, table in TABLES.items()),
    f"DELETE FROM external WHERE broker_id = ANY (ARRAY(SELECT cells ->> 0 FROM {_each('gone_external')}))",
    f"DELETE FROM facts WHERE name = ANY (ARRAY(SELECT cells ->> 0 FROM {_each('gone_facts')}))",
    f"""UPDATE records SET body = (SELECT cells ->> 1 FROM {_each("pruned")} WHERE (cells ->> 0)::bigint = seq)
        WHERE seq = ANY (ARRAY(SELECT (cells ->> 0)::bigint FROM {_each("pruned")}))""",
]

# Every write joins `ours`, which is empty unless this is the writer's next commit. So a commit that is sent twice, or
# arrives after a takeover, changes nothing.
PREPARE = f"""PREPARE write (bigint, text, bigint, float8, jsonb) AS
    WITH ours AS (UPDATE writer SET commits = $3, expires = {_NOW} + make_interval(secs => $4), {_HERE}
        WHERE epoch = $1 AND holder = $2 AND commits = $3 - 1 AND {_DURABLE} RETURNING 1),
    {", ".join(f"write_{index} AS ({write})" for index, write in enumerate(_WRITES))}
    SELECT FROM ours"""

WRITE = "EXECUTE write (?, ?, ?, ?, ?)"
