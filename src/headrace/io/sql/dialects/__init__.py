"""What differs between the databases: their catalogues, their sessions and a few statements."""

from headrace.io.sql.dialects.base import Dialect
from headrace.io.sql.dialects.mariadb import MariaDB
from headrace.io.sql.dialects.postgresql import PostgreSQL
from headrace.io.sql.dialects.sqlite import SQLite

DIALECTS: dict[str, type[Dialect]] = {"sqlite": SQLite, "postgresql": PostgreSQL, "mysql": MariaDB}
