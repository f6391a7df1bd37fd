"""S3, through the client that s3fs sets up. s3fs's own reads neither stream nor give the ETag."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

import s3fs
from botocore import exceptions

from gpuaug.sources.storage import driver
from gpuaug.sources.storage.driver import Driver, Refused, Reply

_CHUNK = 1 << 20
_CONNECTIONS = 64
_EXPIRED = "ExpiredToken", "ExpiredTokenException", "TokenRefreshRequired"


class S3(Driver):
    def __init__(self, options: Mapping[str, Any], timeout: float) -> None:
        config = {
            "connect_timeout": timeout,
            "read_timeout": timeout,
            "max_pool_connections": _CONNECTIONS,
            "retries": {"total_max_attempts": 1},
            **options.get("config_kwargs", {}),
        }
        own = {"config_kwargs": config, "asynchronous": True, "skip_instance_cache": True}
        own["cache_regions"] = False  # The one client follows a bucket to its region.
        self._options = {**options, **own}
        self._clients: set[Any] = set()  # Also those replaced, which may have replies under way.
        self._start_afresh()

    def _start_afresh(self) -> None:
        """Make a new client. An old one keeps the credentials that it first found, even none."""
        self._fs = s3fs.S3FileSystem(**self._options)
        self._fs.retries = 1

    @asynccontextmanager
    async def _calling(self) -> AsyncIterator[Any]:
        fs = self._fs
        try:
            client = await fs.set_session()
            self._clients.add(client)
            yield client
        except exceptions.NoCredentialsError:  # As when a big job swamps the metadata service.
            if fs is self._fs:
                self._start_afresh()
            advice = 'Configure them, or pass storage_options={"anon": True}'
            raise ConnectionError(f"there are no AWS credentials. {advice}") from None
        except (
            exceptions.ParamValidationError,
            exceptions.PartialCredentialsError,
            exceptions.ProfileNotFound,
        ) as error:
            raise Refused(" ".join(str(error).split())) from None
        except (exceptions.ClientError, OSError) as error:
            answer = error.__cause__ if isinstance(error, OSError) else error  # As s3fs wraps it.
            if not isinstance(answer, exceptions.ClientError):
                raise
            # Only the code is passed on: the message may quote the key or the signature.
            code = answer.response["Error"].get("Code", "")
            if code in _EXPIRED:
                if fs is self._fs:
                    self._start_afresh()
                raise ConnectionError("the AWS credentials have expired. Renew them") from None
            about = answer.response["ResponseMetadata"]
            status = 408 if code == "RequestTimeout" else about["HTTPStatusCode"]
            raise driver.failure(status, about.get("HTTPHeaders", {}), code) from None

    @asynccontextmanager
    async def get(self, url: str, start: int, end: int | None) -> AsyncIterator[Reply]:
        bucket, key, version = self._fs.split_path(url)
        asked = {"Bucket": bucket, "Key": key, "Range": driver.byte_range(start, end)}
        asked |= self._fs.req_kw | ({"VersionId": version} if version else {})
        async with self._calling() as client:
            # Some of these are only for writing, such as ACL.
            known = client.meta.service_model.operation_model("GetObject").input_shape.members
            extra = self._fs.s3_additional_kwargs
            asked = {name: extra[name] for name in extra if name in known} | asked
            try:
                found = await client.get_object(**asked)
            except exceptions.ClientError as error:
                if error.response["ResponseMetadata"]["HTTPStatusCode"] != 416:
                    raise
                yield Reply(0, "", start, driver.nothing())
                return
            about = found["ResponseMetadata"]
            body = found["Body"]
            async with body:
                chunks = body.iter_chunks(_CHUNK)
                yield driver.reply(about["HTTPStatusCode"], about["HTTPHeaders"], chunks)

    async def glob(self, pattern: str) -> list[str]:
        async with self._calling():
            found = await self._fs._glob(pattern, detail=True)
        return [f"s3://{path}" for path, about in found.items() if about["type"] != "directory"]

    async def put(self, file: Path, url: str) -> None:
        async with self._calling():
            await self._fs._put_file(str(file), url)

    async def close(self) -> None:
        for client in self._clients:
            await client.close()
