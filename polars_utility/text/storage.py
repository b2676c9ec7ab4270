"""The bytes of a local file or of an object in a bucket, read whole and replaced whole.

Buckets are reached through obstore. It wraps the client that Polars and deltalake use, so one set
of `storage_options` serves all three.
"""

import contextlib
import io
import os
import re
import shutil
import stat
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePath, PurePosixPath
from typing import Any

import polars as pl

from polars_utility.errors import Advice, FileError, UtilityError

Location = str | os.PathLike[str]
StorageOptions = Mapping[str, Any] | None

_URL = re.compile(r"(?P<scheme>[A-Za-z][A-Za-z0-9+.-]+)://(?P<bucket>[^/]*)/?(?P<key>.*)", re.S)
_SCHEMES = ("s3", "s3a", "gs", "az", "azure", "adl", "abfs", "abfss", "http", "https")
_GOOGLE = ("gcs", "gcp")  # Polars takes these for gs.
_PROVIDER_PREFIX = re.compile(r"^(aws|google|azure)_")
# Options that tune Polars' own requests, and that the other clients refuse.
_POLARS_ONLY = re.compile(r"file_cache_ttl|max_retries|retry_.*|rate_.*")
# obstore takes the options of the connection apart from those of the store.
_CONNECTION = re.compile(
    r"allow_.*|.*timeout|default_content_type|http[12]_.*|pool_.*|proxy_.*|user_agent|"
    r"randomize_addresses|root_certificate"
)
_SECRET = re.compile(r"key|secret|token|password|sas|credential|service_account", re.I)
_LEAST_PART, _MOST_PARTS = 2**23, 9_000  # S3 joins at most 10,000 parts into an object.


def is_url(path: Location) -> bool:
    """Whether the path names something remote, such as `s3://bucket/key`."""
    return isinstance(path, str) and _URL.fullmatch(path) is not None


def shown(path: Location) -> str:
    """A path for a message: a URL loses its password, and its query, which may be a signature."""
    return redacted(os.fspath(path), None)


def name_of(path: Location) -> PurePath:
    """The last part of a path or a URL, to ask for its `suffix` or `stem`."""
    return PurePosixPath(PurePosixPath(shown(path)).name) if is_url(path) else Path(Path(path).name)


def redacted(text: str, storage_options: StorageOptions) -> str:
    """Another library's message without keys. Servers quote the key that they refuse."""
    from_environment = {
        name: value
        for name, value in os.environ.items()
        if _PROVIDER_PREFIX.match(name.lower()) and len(value) >= 8
    }
    options = {**from_environment, **(storage_options or {})}
    secrets = [str(value) for name, value in options.items() if value and _SECRET.search(name)]
    for secret in sorted(secrets, key=len, reverse=True):
        text = text.replace(secret, "***")
    # After its message, S3 quotes the request, with keys that may have come from a profile.
    text = re.sub(r"(?s)</Message>.*?(</Error>|$)", "</Message>", text)
    text = re.sub(r"(://[^/\s:@]*):[^/\s]*@", r"\1:***@", text)
    return re.sub(r"(https?://[^\s?]*)\?[^\s)\"']*", r"\1", text)


def local_path(path: Location) -> Path:
    """The file that a local path names, with `~` and links followed."""
    parts = Path(path).parts
    if len(parts) > 1 and parts[0].lower() in [f"{scheme}:" for scheme in (*_SCHEMES, *_GOOGLE)]:
        raise FileError(
            f"{parts[0]}/{parts[-1]} looks like a URL that has lost a slash.",
            Advice("url_as_text", "Pass a URL as a str, not as a Path."),
        )
    return Path(path).expanduser().resolve()


def folders_above(path: Location) -> list[str]:
    """The folders in which to look for a table that holds the path."""
    if not is_url(path):
        return list(map(str, local_path(path).parents))
    parts = str(path).split("/")
    # A table's root is no partition, so a listing is not spent on each of those.
    return ["/".join(parts[:end]) for end in range(3, len(parts)) if "=" not in parts[end - 1]]


def client_options(url: str, storage_options: StorageOptions) -> dict[str, str]:
    """Polars' `storage_options` as obstore and deltalake take them."""
    options = {
        name.lower(): str(value).lower() if isinstance(value, bool) else str(value)
        for name, value in (storage_options or {}).items()
        if not _POLARS_ONLY.fullmatch(name.lower())
    }
    plain = {_PROVIDER_PREFIX.sub("", name): value for name, value in options.items()}
    endpoints = [value for name, value in plain.items() if "endpoint" in name]
    endpoints += [url, os.environ.get("AWS_ENDPOINT_URL", "")]
    if "allow_http" not in plain and any(place.startswith("http://") for place in endpoints):
        options["allow_http"] = "true"
    # Polars reads AWS profiles and single sign-on through boto3, and the other clients do not.
    if url.startswith("s3") and not {"access_key_id", "skip_signature"} & plain.keys():
        options = {name: value for name, value in options.items() if "profile" not in name}
        with contextlib.suppress(ImportError, pl.CredentialProviderAWS.EmptyCredentialError):
            options |= pl.CredentialProviderAWS(profile_name=plain.get("profile"))()[0]
    return options


@contextlib.contextmanager
def reported(failure: str, path: Location, storage_options: StorageOptions) -> Iterator[None]:
    """Turn whatever a storage client raises into a `FileError` that holds no key."""
    try:
        yield
    except UtilityError:
        raise
    except Exception as error:
        cause = getattr(error, "strerror", None) or str(error).partition("\n\nDebug source")[0]
        cause = " ".join(redacted(cause, storage_options).split())[:600].rstrip(".")
        check = Advice("storage_options", "Check the URL and `storage_options`.")
        advice = [check] if is_url(path) else []
        # The original stays out of the traceback, since it may quote a key.
        raise FileError(f"{failure}: {cause}.", *advice) from None


def read_bytes(
    path: Location, storage_options: StorageOptions = None, limit: int | None = None
) -> bytes:
    """The content of a file or an object. One of more than `limit` bytes is refused unread."""

    def check(size: int) -> None:
        if limit is not None and size > limit:
            raise FileError(f"{shown(path)} holds {size:,} bytes, and the limit is {limit:,}.")

    with reported(f"Cannot read {shown(path)}", path, storage_options):
        if is_url(path):
            store, key = _open(str(path), storage_options)
            response = store.get(key)
            check(response.meta["size"])
            return bytes(response.bytes())
        local_path(path)
        # The link is not followed by name, since that of a pipe, such as /dev/stdin, leads nowhere.
        file = Path(path).expanduser()
        check(file.stat().st_size)
        return file.read_bytes()


class _Download(io.RawIOBase):
    """One request's answer, which arrives in pieces, as a file."""

    def __init__(self, url: str, storage_options: StorageOptions) -> None:
        self._context = f"Cannot read {shown(url)}", url, storage_options
        with reported(*self._context):
            store, key = _open(url, storage_options)
            self._pieces = iter(store.get(key).stream(_LEAST_PART))
        self._piece = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if not self._piece:
            with reported(*self._context):
                self._piece = memoryview(next(self._pieces, b""))
        size = min(len(buffer), len(self._piece))
        buffer[:size], self._piece = self._piece[:size], self._piece[size:]
        return size


def open_bytes(url: str, storage_options: StorageOptions = None) -> io.BufferedReader:
    """An object as a buffered stream, to be read once from start to end."""
    return io.BufferedReader(_Download(url, storage_options))


def write_bytes(path: Location, content: bytes, storage_options: StorageOptions = None) -> None:
    """Replace a file or an object, whole or not at all."""
    if is_url(path):
        upload(content, str(path), storage_options)
        return
    target = local_path(path)
    with reported(f"{path} was not replaced", path, None):
        check_replaceable(target)
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".draft-", dir=target.parent) as folder:
            draft = Path(folder, "unfinished")
            draft.write_bytes(content)
            flush(draft)
            if target.exists():
                copy_access(target, draft)
            draft.replace(target)


def upload(content: bytes | Path, url: str, storage_options: StorageOptions) -> None:
    """Put bytes or a local file in a bucket. The object appears only when it is complete."""
    size = content.stat().st_size if isinstance(content, Path) else len(content)
    with reported(f"{shown(url)} was not replaced", url, storage_options):
        store, key = _open(url, storage_options)
        part = max(_LEAST_PART, size // _MOST_PARTS)
        store.put(key, content, chunk_size=part, max_concurrency=8)


def list_objects(url: str, storage_options: StorageOptions, most: int | None = None) -> list[str]:
    """The URLs of the objects under a prefix, sorted. With `most`, the listing stops there."""
    keys: list[str] = []
    with reported(f"Cannot list {shown(url)}", url, storage_options):
        store, prefix = _open(url, storage_options)
        for page in store.list(prefix or None):
            keys += [entry["path"] for entry in page]
            if most is not None and len(keys) >= most:
                break
    root = url.removesuffix(prefix).rstrip("/")
    return sorted(f"{root}/{key}" for key in keys[:most])


def exists(path: Location, storage_options: StorageOptions) -> bool:
    """Whether there is such a file or object. A store that does not say raises."""
    if not is_url(path):
        return local_path(path).is_file()
    with reported(f"Cannot tell whether {shown(path)} exists", path, storage_options):
        store, key = _open(str(path), storage_options)
        try:
            store.head(key)
        except FileNotFoundError:
            return False
    return True


def check_reachable(url: str, storage_options: StorageOptions) -> None:
    """Refuse a URL or options that no client takes, before any work is done. Sends no data."""
    with reported(f"Cannot use {shown(url)}", url, storage_options):
        _open(url, storage_options)


def _open(url: str, storage_options: StorageOptions) -> tuple[Any, str]:
    """The bucket's client, and the key within it."""
    found = _URL.fullmatch(url)
    assert found is not None
    scheme, key = found["scheme"].lower(), found["key"]
    scheme = "gs" if scheme in _GOOGLE else scheme
    if scheme not in _SCHEMES:
        raise FileError(
            f"Cannot use {shown(url)}. Give a local path, or a URL that starts with s3://, gs://, "
            "az://, abfss:// or https://."
        )
    try:
        from obstore.store import from_url
    except ImportError:
        raise FileError(
            f'{shown(url)} needs obstore. Run: pip install "polars-utility[cloud]"'
        ) from None
    # The usual limit is 30 seconds for a whole request, which a large object outlasts.
    connection: Any = {"timeout": "24h", "read_timeout": "120s"}
    config: Any = {}
    for name, value in client_options(url, storage_options).items():
        plain = _PROVIDER_PREFIX.sub("", name)
        if _CONNECTION.fullmatch(plain):
            connection[plain] = value
        else:
            config[name] = value
    retries = (storage_options or {}).get("max_retries")
    retry: Any = None if retries is None else {"max_retries": int(retries)}
    # A web address is escaped and may have a query, so it goes to the client in one piece.
    root, key = (url, "") if scheme.startswith("http") else (f"{scheme}://{found['bucket']}", key)
    return from_url(root, config=config or None, client_options=connection, retry_config=retry), key


def check_replaceable(file: Path) -> None:
    if file.exists() and not file.is_file():
        raise FileError(f"{file} exists and is not an ordinary file. Choose another path.")
    if file.exists() and not os.access(file, os.W_OK):
        raise FileError(f"{file} is read-only.")


def flush(file: Path) -> None:
    """Wait until a file is on the disk. A full disk may show only now."""
    with file.open("rb+") as opened:
        os.fsync(opened.fileno())


def copy_access(old: Path, new: Path) -> None:
    """Give a replacement the owner, group and permissions of the original, as far as allowed."""
    wanted = old.stat()
    mode = stat.S_IMODE(wanted.st_mode)
    if hasattr(os, "chown"):
        for owner, group in (-1, wanted.st_gid), (wanted.st_uid, -1):
            with contextlib.suppress(OSError):
                os.chown(new, owner, group)
        if new.stat().st_gid != wanted.st_gid:
            # What the old group could do must not pass to another one.
            mode = mode & ~stat.S_IRWXG | (mode & stat.S_IRWXO) << 3
    # This carries access lists along, and also the old times, which are then undone.
    with contextlib.suppress(OSError):
        shutil.copystat(old, new)
        os.utime(new)
    with contextlib.suppress(PermissionError):  # Some shared drives have no permissions to set.
        new.chmod(mode)
