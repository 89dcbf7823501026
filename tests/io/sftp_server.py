"""An SFTP server on loopback, over a folder."""

import os
import socket
import threading
from contextlib import contextmanager, suppress
from functools import wraps

import paramiko
from paramiko import SFTPAttributes, SFTPServer

PASSWORD = "s3cret"


class _Login(paramiko.ServerInterface):
    def check_auth_password(self, username, password):
        return paramiko.AUTH_SUCCESSFUL if password == PASSWORD else paramiko.AUTH_FAILED

    def check_channel_request(self, kind, chanid):
        return paramiko.OPEN_SUCCEEDED


def _answer(action):
    @wraps(action)
    def method(self, path, *rest):
        try:
            found = action(self, self.root + path, *rest)
        except OSError as error:
            return SFTPServer.convert_errno(error.errno)
        return paramiko.SFTP_OK if found is None else found

    return method


class _Handle(paramiko.SFTPHandle):
    def chattr(self, attr):
        os.fchmod(self.readfile.fileno(), attr.st_mode)
        return paramiko.SFTP_OK


class _Folder(paramiko.SFTPServerInterface):
    def __init__(self, server, root):
        self.root = root

    stat = lstat = _answer(lambda self, path: SFTPAttributes.from_stat(os.stat(path)))
    mkdir = _answer(lambda self, path, attr: os.mkdir(path))
    remove = _answer(lambda self, path: os.remove(path))
    posix_rename = _answer(lambda self, path, new: os.replace(path, self.root + new))

    @_answer
    def list_folder(self, path):
        return [SFTPAttributes.from_stat(os.stat(f"{path}/{n}"), n) for n in os.listdir(path)]

    @_answer
    def open(self, path, flags, attr):
        handle = _Handle(flags)
        mode = "wb" if flags & os.O_WRONLY else "rb"
        handle.readfile = handle.writefile = open(path, mode)  # noqa: SIM115
        return handle


@contextmanager
def serving(root):
    """Gives the port, and the line for `known_hosts`."""
    key, transports = paramiko.ECDSAKey.generate(), []

    def accept():
        with suppress(OSError):
            while True:
                transports.append(transport := paramiko.Transport(listener.accept()[0]))
                transport.add_server_key(key)
                transport.set_subsystem_handler("sftp", SFTPServer, _Folder, str(root))
                transport.start_server(threading.Event(), _Login())

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=accept, daemon=True).start()
        port = listener.getsockname()[1]
        yield port, f"[127.0.0.1]:{port} {key.get_name()} {key.get_base64()}\n"
        listener.shutdown(socket.SHUT_RDWR)
    for transport in transports:
        transport.close()
