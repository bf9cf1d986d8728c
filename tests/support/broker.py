"""A Kafka broker for the tests: the one that `RUBRICDB_TEST_KAFKA` names, or else a noida-db of their own."""

import socket
import subprocess
import time
from importlib.resources import files

from support.servers import free_port


class StandInBroker:
    """Its binary is run directly, since the package's launcher would not pass a signal on."""

    def __init__(self, data):
        self._data, self.port, self._process = data, free_port(), None
        self.server = f"127.0.0.1:{self.port}"

    def __enter__(self):
        binary = files("noida_db") / "noida-db"
        binary.chmod(0o755)
        options = ["--only", "kafka", "--host", "127.0.0.1", "--kafka-port", self.port, "--data-dir", self._data]
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        self._process = subprocess.Popen([str(word) for word in (binary, "start", *options)], **quiet)
        while self._process.poll() is None:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", self.port)) == 0:
                    return self
            time.sleep(0.02)
        raise RuntimeError(f"noida-db ended with status {self._process.returncode}")

    def __exit__(self, *_):
        self._process.terminate()
        self._process.wait()
