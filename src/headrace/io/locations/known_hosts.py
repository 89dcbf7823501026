"""Check an SFTP server's key. By itself, fsspec sends the password to any server that answers."""

from contextlib import suppress
from os.path import expanduser
from typing import Any

import paramiko

from headrace.io.errors import StoreError


class KnownHosts(paramiko.MissingHostKeyPolicy):  # type: ignore[misc]
    def missing_host_key(self, client: Any, hostname: str, key: Any) -> None:
        known = paramiko.HostKeys()
        with suppress(FileNotFoundError):
            known.load(expanduser("~/.ssh/known_hosts"))
        if not known.check(hostname, key):
            client.close()
            raise StoreError(
                f"~/.ssh/known_hosts does not have the key that {hostname} showed, "
                f"{key.fingerprint}. If it is the right one, add it with ssh-keyscan."
            )
