"""Tables in SQLite, PostgreSQL and MariaDB, through SQLAlchemy, which is imported on use."""
