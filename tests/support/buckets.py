"""A MinIO server on 127.0.0.1, and what an operator does to a ledger's objects."""

import os
import subprocess
import time
from contextlib import contextmanager
from http.client import HTTPConnection

from support.servers import free_port

BUCKET = "rubricdb-test"
KEYS = {"AWS_ACCESS_KEY_ID": "rubricdb", "AWS_SECRET_ACCESS_KEY": "correct-horse"}


def variables_for(endpoint):
    """With no keys or no endpoint, obstore would ask a cloud."""
    return KEYS | {"AWS_ENDPOINT_URL": endpoint, "AWS_ALLOW_HTTP": "true"}


def clouds_variables():
    return [name for name in os.environ if name.startswith(("AWS_", "GOOGLE_", "AZURE_", "RUBRICDB_BUCKET_"))]


def _is_ready(port):
    connection = HTTPConnection("127.0.0.1", port, timeout=5)
    try:
        connection.request("GET", "/minio/health/cluster")
        return connection.getresponse().status == 200
    except OSError:
        return False
    finally:
        connection.close()


@contextmanager
def minio(program, folder):
    """Yields the endpoint of a server that has one bucket."""
    (folder / "data" / BUCKET).mkdir(parents=True)
    port = free_port()
    user, password = KEYS.values()
    variables = {
        "MINIO_ROOT_USER": user,
        "MINIO_ROOT_PASSWORD": password,
        "MINIO_UPDATE": "off",
        "MINIO_BROWSER": "off",
    }
    command = [program, "server", "--address", f"127.0.0.1:{port}", "--certs-dir", folder / "certs", folder / "data"]
    with (
        (folder / "log").open("w") as log,
        subprocess.Popen(command, env=variables | {"HOME": str(folder)}, stdout=log, stderr=log) as server,
    ):
        try:
            while not _is_ready(port):
                assert server.poll() is None, (folder / "log").read_text()
                time.sleep(0.05)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.kill()


def store_at(address):
    """obstore's own client of a prefix, at the endpoint that the variables name."""
    from obstore.store import S3Store

    assert os.environ["AWS_ENDPOINT_URL"].startswith("http://127.0.0.1:") and KEYS.keys() <= os.environ.keys()
    return S3Store.from_url(address)


def objects_at(address):
    store = store_at(address)
    return {entry["path"]: bytes(store.get(entry["path"]).bytes()) for entry in store.list().collect()}
