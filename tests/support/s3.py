"""S3 servers on loopback, for tests and benchmarks: moto's, and SeaweedFS."""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from urllib.parse import urlsplit

import botocore.session
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from support.ports import free_ports

BUCKET = "bucket"
KEY_ID = "AKIANOTAREALKEYID000"
SECRET = "notARealSecretButItMustNeverBeShown00000"
_START_SECONDS = 90
_SEAWEEDFS_WARM_UP_SECONDS = 16


def environment_for(endpoint):
    """All that a process needs to reach this endpoint, and none of the user's own settings."""
    return {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ENDPOINT_URL_S3": endpoint,
        "AWS_IGNORE_CONFIGURED_ENDPOINT_URLS": "false",
        "AWS_ACCESS_KEY_ID": KEY_ID,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_SESSION_TOKEN": "",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "AWS_EC2_METADATA_DISABLED": "true",
        "no_proxy": f"127.0.0.1,{urlsplit(endpoint).hostname}," + os.environ.get("no_proxy", ""),
    }


@dataclass
class Server:
    """It has one bucket, BUCKET. The methods take URLs, and use none of dataprep's code."""

    endpoint: str
    warm_at: float = 0

    def wait_until_warm(self):
        time.sleep(max(0, self.warm_at - time.monotonic()))

    @property
    def environment(self):
        return environment_for(self.endpoint)

    @cached_property
    def client(self):
        config = Config(
            retries={"total_max_attempts": 1},
            proxies={},
            request_checksum_calculation="when_required",
        )
        return botocore.session.Session().create_client(
            "s3", "us-east-1", endpoint_url=self.endpoint, config=config,
            aws_access_key_id=KEY_ID, aws_secret_access_key=SECRET,
        )  # fmt: skip

    def new_folder(self):
        return f"s3://{BUCKET}/{os.urandom(4).hex()}"

    def put(self, url, data):
        self.client.put_object(Bucket=BUCKET, Key=key_of(url), Body=data)
        return url

    def get(self, url):
        return self.client.get_object(Bucket=BUCKET, Key=key_of(url))["Body"].read()

    def delete(self, url):
        self.client.delete_object(Bucket=BUCKET, Key=key_of(url))

    def names(self, folder):
        """Of every object below the folder, relative to it."""
        prefix = key_of(folder) + "/"
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=BUCKET, Prefix=prefix)
        return sorted(o["Key"][len(prefix) :] for page in pages for o in page.get("Contents", ()))

    def snapshot(self, folder):
        """Every published file's bytes, by name, as `support.snapshot` gives them."""
        names = (name for name in self.names(folder) if ".dataprep/" not in name)
        return {name: self.get(f"{folder}/{name}") for name in names}

    def open_uploads(self, folder):
        listing = self.client.list_multipart_uploads(Bucket=BUCKET, Prefix=key_of(folder) + "/")
        return [upload["Key"] for upload in listing.get("Uploads", ())]


def key_of(url):
    return url.removeprefix(f"s3://{BUCKET}/")


@contextmanager
def moto(host="127.0.0.1"):
    """Holds its objects in memory."""
    (port,) = map(str, free_ports(1))
    command = [sys.executable, "-m", "moto.server", "-H", host, "-p", port]
    with _running(command, port, host=host) as server:
        yield server


@contextmanager
def seaweedfs(parent=None):
    """Checks signatures, and holds its objects on disk, in a temporary folder under `parent`.

    For its first 15 seconds its master makes writes wait, and some then fail: `wait_until_warm`.
    """
    ports = free_ports(8)
    names = [
        f"{part}.port{api}" for part in ("s3", "master", "volume", "filer") for api in ("", ".grpc")
    ]
    credentials = [{"accessKey": KEY_ID, "secretKey": SECRET}]
    identity = {"name": "tests", "credentials": credentials, "actions": ["Admin"]}
    with tempfile.TemporaryDirectory(dir=parent) as folder:
        Path(folder, "s3.json").write_text(json.dumps({"identities": [identity]}))
        flags = dict(zip(names, ports)) | {
            "dir": folder,
            "ip": "127.0.0.1",
            "ip.bind": "127.0.0.1",
            "master.telemetry": "false",
            "master.peers": "none",  # so it holds no election
            "master.volumeSizeLimitMB": 1024,
            "volume.max": 200,
            "volume.minFreeSpace": "100MiB",
            "filer.localSocket": "filer.sock",
            "s3": "true",
            "s3.config": "s3.json",
            "s3.localSocket": "s3.sock",
            "s3.port.iceberg": 0,
        }
        command = ["weed", "server", *(f"-{name}={value}" for name, value in flags.items())]
        try:
            with _running(command, ports[0], cwd=folder) as server:
                server.warm_at = time.monotonic() + _SEAWEEDFS_WARM_UP_SECONDS
                yield server
        finally:  # no flag moves these
            for name, port in zip(names[1::2], ports[1::2]):
                Path(f"/tmp/seaweedfs-{name.split('.')[0]}-grpc-{port}.sock").unlink(
                    missing_ok=True
                )


@contextmanager
def _running(command, port, cwd=None, host="127.0.0.1"):
    server = Server(f"http://{host}:{port}")
    with tempfile.TemporaryFile() as log:
        environment = os.environ | server.environment
        process = subprocess.Popen(command, stdout=log, stderr=log, cwd=cwd, env=environment)
        try:
            deadline = time.monotonic() + _START_SECONDS
            while not _takes_writes(server):
                if process.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    raise RuntimeError(
                        f"{command[0]} did not start:\n{log.read()[-3000:].decode()}"
                    )
                time.sleep(0.1)
            yield server
        finally:
            process.kill()
            process.wait()


def _takes_writes(server):
    try:
        if not server.client.list_buckets().get("Buckets"):
            server.client.create_bucket(Bucket=BUCKET)
        server.delete(server.put(f"s3://{BUCKET}/ready", b"yes"))
    except (BotoCoreError, ClientError):
        return False
    return True
