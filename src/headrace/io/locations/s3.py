"""Objects in S3, or in any store that speaks its protocol."""

from __future__ import annotations

import os
import re
from base64 import b64encode
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from functools import lru_cache
from hashlib import md5
from typing import TYPE_CHECKING, Any
from urllib.parse import parse_qsl, quote, urlencode

from headrace.extend import check_cancelled, require
from headrace.io.errors import StoreError, status_error, translated
from headrace.io.locations.base import (
    Content,
    CopiedDraft,
    Draft,
    Location,
    claim,
    download,
    fits,
    is_gzipped,
)

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client
    from mypy_boto3_s3.type_defs import CompletedPartTypeDef

# S3 takes up to 10,000 parts, each but the last of at least 5 MiB.
_PART_SIZE = 8 * 2**20
_MAX_PARTS = 10_000
_KEPT = "ServerSideEncryption", "SSEKMSKeyId", "BucketKeyEnabled", "ContentType", "CacheControl"


class S3Object(Location):
    def __init__(self, url: str) -> None:
        require("boto3", "s3")
        # Not urlsplit: ? and # are ordinary characters in a key.
        self.bucket, _, self.key = url.partition("://")[2].partition("/")
        if not re.fullmatch(r"[\w.-]+", self.bucket) or self.key[-1:] in ("", "/"):
            raise ValueError(
                "expected s3://bucket/key; credentials come from the usual AWS settings"
            )

    def __str__(self) -> str:
        return f"s3://{self.bucket}/{self.key}"

    @contextmanager
    def client(self) -> Iterator[S3Client]:
        settings = frozenset(item for item in os.environ.items() if item[0].startswith("AWS_"))
        with translated(self._translate):
            yield _client(os.getpid(), settings)

    @contextmanager
    def open(self) -> Iterator[Content]:
        with self.client() as client:
            answer = client.get_object(Bucket=self.bucket, Key=self.key)
        with closing(answer["Body"]) as body:
            stream = download(body.read, self._translate)
            gzipped = is_gzipped(self, answer.get("ContentEncoding", ""))
            yield Content(stream, answer.get("ContentLength"), gzipped)

    def exists(self) -> bool:
        try:
            with self.client() as client:
                client.head_object(Bucket=self.bucket, Key=self.key)
        except FileNotFoundError:
            self._check_bucket()
            return False
        return True

    def _check_bucket(self) -> None:
        try:
            with suppress(PermissionError), self.client() as client:
                client.head_bucket(Bucket=self.bucket)
        except FileNotFoundError:
            raise FileNotFoundError(f"{self}: there is no bucket {self.bucket}") from None

    def settings_to_keep(self) -> dict[str, Any]:
        """What a new version needs, to be no easier to read. Empty if there is no object yet."""
        names: dict[str, Any] = {"Bucket": self.bucket, "Key": self.key}
        try:
            with self.client() as client:
                old: dict[str, Any] = dict(client.head_object(**names))
        except FileNotFoundError:
            return {}
        kept = {name: old[name] for name in _KEPT if old.get(name)}
        # The type of an encoded object is that of its content, which ours need not be.
        if "ContentEncoding" in old or kept.get("ContentType", "").endswith("octet-stream"):
            kept.pop("ContentType", None)
        # Policies can go by tags. Whoever may not see them, or a store that has none, gives none.
        with suppress(PermissionError), self.client() as client:
            if tags := _tags(client, names):
                kept["Tagging"] = urlencode(tags, quote_via=quote)
        return kept

    def draft(self) -> Draft:
        return _Upload(self)

    def matches(self) -> Iterator[str]:
        prefix = re.split(r"[*?[]", self.key)[0]
        pattern = self.key.split("/")
        with self.client() as client:
            pages = client.get_paginator("list_objects_v2")
            for page in pages.paginate(Bucket=self.bucket, Prefix=prefix):
                for key in (entry["Key"] for entry in page.get("Contents", ())):
                    if not key.endswith("/") and fits(key.split("/"), pattern):
                        yield f"s3://{self.bucket}/{key}"

    def _translate(self, error: Exception) -> Exception | None:
        """Keep codes and drop messages, which may quote a key id or the endpoint's URL."""
        from botocore import exceptions as aws
        from urllib3.exceptions import HTTPError

        if isinstance(error, aws.ClientError):
            status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 500)
            code = error.response.get("Error", {}).get("Code", "")
            if code == "RequestTimeout":  # which S3 sends as a 400
                status = 408
            if code == "InvalidObjectState":
                return StoreError(
                    f"{self}: the object is archived; restore it first", status=status
                )
            return status_error(self, status, "" if code.isdigit() else code)
        if isinstance(error, aws.NoCredentialsError | aws.PartialCredentialsError):
            return PermissionError(
                f"{self}: found no AWS credentials; "
                "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE"
            )
        kind = type(error).__name__
        if isinstance(error, aws.IncompleteReadError | aws.ResponseStreamingError | HTTPError):
            return StoreError(f"{self}: the download was cut short ({kind})", transient=True)
        if isinstance(error, aws.ConnectionError | aws.HTTPClientError):
            transient = not isinstance(error, aws.SSLError)
            return StoreError(f"{self}: the request failed ({kind})", transient=transient)
        if isinstance(error, aws.BotoCoreError):
            return StoreError(f"{self}: {error}")
        return None


@lru_cache(maxsize=4)
def _client(process: int, settings: object) -> S3Client:
    """A client is slow to make and safe to share, until a fork or a change of settings."""
    import boto3
    from botocore.config import Config

    # We send an MD5 for each part, which every store checks, and not all know boto3's checksums.
    return boto3.Session().client("s3", config=Config(request_checksum_calculation="when_required"))


def _tags(client: S3Client, names: dict[str, Any]) -> dict[str, str]:
    try:
        tags = client.get_object_tagging(**names).get("TagSet", ())
        return {tag["Key"]: tag["Value"] for tag in tags}
    except client.exceptions.ClientError as error:
        if error.response["Error"]["Code"] != "NotImplemented":
            raise
    return {}


def _content_type(key: str) -> str:
    types = {".csv": "text/csv", ".tsv": "text/tab-separated-values", ".gz": "application/gzip"}
    types |= dict.fromkeys([".jsonl", ".ndjson"], "application/x-ndjson")
    types |= {".json": "application/json", ".parquet": "application/vnd.apache.parquet"}
    types[".xlsx"] = "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"
    return types.get(os.path.splitext(key)[1].lower(), "text/plain")


class _Upload(CopiedDraft):
    """A finished local file, sent as a multipart upload, which is unseen until completed."""

    def __init__(self, target: S3Object) -> None:
        self._target = target
        self._upload: dict[str, Any] = {"Bucket": target.bucket, "Key": target.key}
        self._parts: list[CompletedPartTypeDef] = []
        settings: dict[str, Any] = {"ContentType": _content_type(target.key)}
        self._condition: dict[str, Any] = {}
        try:
            settings |= target.settings_to_keep()
        except PermissionError:
            # We may still add an object, but not replace one that we can't see.
            self._condition = {"IfNoneMatch": "*"}
        # Begun at once, so that a wrong bucket or key shows before the rows are made.
        with target.client() as client:
            begun = client.create_multipart_upload(**self._upload, **settings)
        self._upload["UploadId"] = begun["UploadId"]
        self._tags = dict(parse_qsl(settings.get("Tagging", ""), keep_blank_values=True))
        super().__init__()

    def finish(self) -> None:
        # Sent now, and the file closed, since a scope may hold more drafts than we may open files.
        size = self.file.tell()
        part_size = max(_PART_SIZE, size // _MAX_PARTS + 1)
        self.file.seek(0)
        with self.file, self._target.client() as client:
            for number, _ in enumerate(range(0, size or 1, part_size), 1):
                check_cancelled()
                part = self.file.read(part_size)
                digest = b64encode(md5(part, usedforsecurity=False).digest()).decode()
                answer = client.upload_part(
                    **self._upload, PartNumber=number, Body=part, ContentMD5=digest
                )
                self._parts.append({"PartNumber": number, "ETag": answer["ETag"]})
                del part  # or two would be held while the next is read

    def prepare(self, shared: dict[Any, Any]) -> None:
        claim(shared, str(self._target))

    def publish(self) -> None:
        try:
            with self._target.client() as client:
                client.complete_multipart_upload(
                    **self._upload, **self._condition, MultipartUpload={"Parts": self._parts}
                )
                self._restore_tags(client)
        except StoreError as error:
            if error.status != 412:
                raise
            raise PermissionError(
                f"{self._target}: to replace this object, and keep its encryption, these "
                "credentials also need to read it (s3:GetObject)"
            ) from None

    def _restore_tags(self, client: S3Client) -> None:
        """Set the tags again, since Ceph forgets those that a multipart upload began with."""
        names: dict[str, Any] = {"Bucket": self._target.bucket, "Key": self._target.key}
        if self._tags and _tags(client, names) != self._tags:
            tags: Any = [{"Key": key, "Value": value} for key, value in self._tags.items()]
            client.put_object_tagging(**names, Tagging={"TagSet": tags})

    def discard(self) -> None:
        super().discard()
        with suppress(OSError), self._target.client() as client:
            client.abort_multipart_upload(**self._upload)
