"""Numbers whatever a piece of work does to the files under a folder, and makes one of those operations go wrong.

Python's audit events announce all but writes and fsyncs. DuckDB's writes show as files that a statement has changed.
"""

import errno
import io
import os
import re
import sys
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import duckdb
import pytest

from rubricdb.ledger.projections import stored

from .power_cuts import Platter

STOP = "stop"
_NEED_NO_ROOM = ("read", "os.scandir", "os.listdir", "os.remove", "os.rmdir", "shutil.rmtree")
_watching = []


class Stopped(BaseException):
    """Every later operation raises it too, so no cleanup takes effect."""


def without_ids(name):
    return re.sub(r"[0-9a-f]{32,}|(?<=-)[0-9a-f]{8}\b", "ID", str(name))


def needs_room(operation):
    return not operation.startswith(_NEED_NO_ROOM)


@cache
def _listen():
    def hear(event, arguments):
        if _watching and (event == "open" or event.startswith(("os.", "shutil."))):
            _watching[0].hear(event, arguments)

    sys.addaudithook(hear)


def _path_of(descriptor):
    return Path(f"/proc/self/fd/{descriptor}").readlink()


class FaultyDisk:
    """After ENOSPC the disk stays full until the work ends. EIO comes once."""

    def __init__(self, root):
        self.root, self.platter = root, Platter(root)
        self.operations, self.has_struck = [], False
        self._fault = self._at = None

    def close(self):
        self.platter.close()

    def cuts(self):
        return [self.platter.after_a_cut(with_new_names=choice) for choice in (False, True)]

    @contextmanager
    def watching(self, fault=None, at=None):
        self.operations, self.has_struck, self._fault, self._at = [], False, fault, at
        sendfile, connect = os.sendfile, stored.connect

        def watched_fsync(descriptor):
            self.operate("fsync", _path_of(descriptor))
            with self._unwatched():
                self.platter.keep(_path_of(descriptor))

        def watched_sendfile(target, source, offset, count):
            half = os.fstat(source).st_size // 2
            self.operate("write", _path_of(target), partly=lambda: sendfile(target, source, offset, half))
            return sendfile(target, source, offset, count)

        _listen()
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(os, "fsync", watched_fsync)
            patch.setattr(os, "sendfile", watched_sendfile)
            patch.setattr(stored, "connect", lambda: _Connection(connect(), self))
            for name in ("io.open", "builtins.open"):
                patch.setattr(name, self._opener(open))
            _watching.append(self)
            try:
                yield
            finally:
                _watching.clear()

    def hear(self, event, arguments):
        if event == "open":
            event, arguments = "create" if arguments[2] & (os.O_WRONLY | os.O_RDWR) else "read", arguments[:1]
        if event in ("os.remove", "os.rmdir") and arguments[1] not in (None, -1):
            arguments = [_path_of(arguments[1]) / arguments[0]]
        if paths := [Path(one) for one in arguments if isinstance(one, str | Path)]:
            self.operate(event, paths[-1], named=paths[0])

    def operate(self, kind, path, named=None, partly=lambda: None):
        """As from the system, an error names a file only if the call did."""
        if not (_watching and path.is_relative_to(self.root)):
            return
        self.operations.append(f"{kind} {without_ids(path.relative_to(self.root))}")
        if len(self.operations) - 1 == self._at:
            self.has_struck = True
            with self._unwatched():
                partly()
        elif not (self.has_struck and (self._fault == STOP or (self._fault == errno.ENOSPC and needs_room(kind)))):
            return
        if self._fault == STOP:
            raise Stopped
        raise OSError(self._fault, os.strerror(self._fault), *[str(named)] * bool(named))

    def sizes(self):
        with self._unwatched():
            return {path: (path.stat().st_size, path.stat().st_ino) for path in self.root.glob("*/*/.tmp-*")}

    @contextmanager
    def _unwatched(self):
        watchers = _watching[:]
        _watching.clear()
        try:
            yield
        finally:
            _watching[:] = watchers

    def _opener(self, plain_open):
        def watched_open(file, mode="r", buffering=-1, encoding=None, *more, **options):
            if not ({*mode} & {*"wax"} and isinstance(file, str | Path) and Path(file).is_relative_to(self.root)):
                return plain_open(file, mode, buffering, encoding, *more, **options)
            buffered = io.BufferedWriter(_File(file, mode, self))
            return buffered if "b" in mode else io.TextIOWrapper(buffered, encoding)

        return watched_open


class _File(io.FileIO):
    def __init__(self, path, mode, disk):
        super().__init__(path, mode)
        self._disk = disk

    def write(self, data):
        self._disk.operate("write", Path(self.name), partly=lambda: os.write(self.fileno(), data[: len(data) // 2]))
        return super().write(data)


class _Connection:
    """Of a run of like statements, such as those that make the tables, only the first counts."""

    def __init__(self, connection, disk):
        self._connection, self._disk, self._last = connection, disk, None
        connection.execute("SET python_scan_all_frames = true")

    def __getattr__(self, name):
        return getattr(self._connection, name)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._connection.close()

    def commit(self):
        self.execute("COMMIT")

    def execute(self, sql, *parameters):
        if not _watching:
            return self._connection.execute(sql, *parameters)
        before, verb = self._disk.sizes(), sql.split()[0]
        result = self._connection.execute(sql, *parameters)
        changed = [path for path, size in self._disk.sizes().items() if before.get(path) != size]
        if changed and verb != self._last:
            self._last = verb
            try:
                self._disk.operate(f"DuckDB's {verb}", changed[0], partly=lambda: self._tear(changed[0]))
            except OSError as error:
                raise duckdb.IOException(f'IO Error: Could not write file "{changed[0]}": {error.strerror}') from None
        return result

    def _tear(self, path):
        self._connection.execute("PRAGMA disable_checkpoint_on_shutdown")
        os.truncate(path, path.stat().st_size // 2)
