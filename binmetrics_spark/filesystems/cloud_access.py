"""Hadoop's settings for S3 and Azure as PyArrow's options. One that has no option is refused by name."""

import hashlib
import os
import re
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import quote, urlsplit

from binmetrics_spark.engine.configuration import site_settings, storage_settings
from binmetrics_spark.engine.dataset import Dataset
from binmetrics_spark.engine.session import SparkSession
from binmetrics_spark.errors import UnreachableError

S3_SCHEMES = ("s3", "s3a", "s3n")
AZURE_SCHEMES = ("abfs", "abfss", "wasb", "wasbs")

_S3_KEYS = {"access_key": "access.key", "secret_key": "secret.key", "session_token": "session.token"}
_S3_VARIABLES = {
    "access.key": "AWS_ACCESS_KEY_ID",
    "secret.key": "AWS_SECRET_ACCESS_KEY",
    "session.token": "AWS_SESSION_TOKEN",
}
_SECRETS = {*_S3_KEYS, "proxy_options", "account_key", "sas_token", "client_secret"}
_S3_ENCRYPTION = ("encryption.algorithm", "server-side-encryption-algorithm")
_S3_BEYOND_ARROW = (
    *("requester.pays.enabled", "accesspoint.arn", "endpoint.fips", "custom.signers"),
    *("delegation.token.binding", "security.credential.provider.path"),
)
# Credentials that the AWS SDK finds by itself, or that we hand to it.
_KNOWN_PROVIDER = re.compile(
    r"\.(Simple|Temporary|Anonymous|AssumedRole|Environment|Default|Profile|WebIdentity|IAMInstance|Instance"
    r"|(EC2)?Container)\w*Provider\w*\s*(,|$)"
)


class Access(NamedTuple):
    """How to open a bucket or container. It travels to the executors with every path."""

    options: tuple[tuple[str, str], ...] = ()
    # In place of the secrets, where every machine has them in its own `core-site.xml` or AWS variables.
    site_digest: str = ""
    no_reading: str = ""  # why
    no_writing: str = ""

    @property
    def secrets_digest(self) -> str:
        secrets = [pair for pair in self.options if pair[0] in _SECRETS]
        return hashlib.sha256(ascii(secrets).encode()).hexdigest() if secrets else ""


def access_to(scheme: str, authority: str, spark: SparkSession | None) -> Access:
    if scheme not in (*S3_SCHEMES, *AZURE_SCHEMES):
        return Access()
    access = _translated(scheme, authority, storage_settings(spark, _unlisted(scheme, authority)))
    digest = access.secrets_digest
    if digest and spark and _all_machines_have(digest, scheme, authority, spark):
        public = tuple(pair for pair in access.options if pair[0] not in _SECRETS)
        return access._replace(options=public, site_digest=digest)
    return access


def options_of(scheme: str, authority: str, access: Access) -> dict[str, str]:
    """With the secrets, on whichever machine asks."""
    if access.no_reading:
        raise UnreachableError(f"PyArrow cannot open {scheme}://{authority}, because {access.no_reading}")
    if not access.site_digest:
        return dict(access.options)
    own = _own_access(scheme, authority)
    if own.secrets_digest != access.site_digest:
        raise UnreachableError(f"the machines have different keys for {scheme}://{authority}")
    return dict(access.options) | {name: value for name, value in own.options if name in _SECRETS}


@lru_cache(maxsize=32)
def _all_machines_have(digest: str, scheme: str, authority: str, spark: SparkSession) -> bool:
    """One executor answers for all."""
    from binmetrics_spark.engine.spark import SparkEngine

    def has_them(_: object) -> bool:
        return _own_access(scheme, authority).secrets_digest == digest

    return has_them(None) and all(SparkEngine(spark).collect(Dataset.of([[None]]).map(has_them)))


def _own_access(scheme: str, authority: str) -> Access:
    """What this machine knows by itself. As in Spark, the variables override the file."""
    variables = {
        f"fs.s3a.{key}": os.environ[name] for key, name in _S3_VARIABLES.items() if name in os.environ
    }
    return _translated(scheme, authority, site_settings() | variables)


def _unlisted(scheme: str, authority: str) -> list[str]:
    if scheme in AZURE_SCHEMES:
        return [f"fs.azure.account.key.{authority.partition('@')[2]}"]
    names = (*_S3_KEYS.values(), *_S3_ENCRYPTION, "endpoint", "endpoint.region")
    return [key for name in names for key in _s3_keys(authority, name)]


def _translated(scheme: str, authority: str, settings: Mapping[str, str]) -> Access:
    return _s3(authority, settings) if scheme in S3_SCHEMES else _azure(scheme, authority, settings)


def _access(options: Mapping[str, str | None], unsupported: list[str], no_writing: str = "") -> Access:
    given = tuple((name, value) for name, value in options.items() if value)
    return Access(given, "", "".join(f"it cannot honour `{key}`" for key in unsupported[:1]), no_writing)


def _s3_keys(bucket: str, name: str) -> tuple[str, str]:
    return f"fs.s3a.bucket.{bucket}.{name}", f"fs.s3a.{name}"


def _s3(bucket: str, settings: Mapping[str, str]) -> Access:
    def key_of(name: str) -> str:
        return next((key for key in _s3_keys(bucket, name) if key in settings), f"fs.s3a.{name}")

    def get(name: str) -> str:
        return settings.get(key_of(name), "")

    providers = get("aws.credentials.provider")
    options = _s3_address(get) | _s3_identity(get, providers)
    unsupported = [name for name in _S3_BEYOND_ARROW if get(name).lower() not in ("", "false")]
    if options.get("role_arn"):  # PyArrow assumes a role only with the SDK's own credentials
        unsupported += filter(get, ("assumed.role.policy", "assumed.role.sts.endpoint"))
        if options.get("secret_key") == os.environ.get(_S3_VARIABLES["secret.key"]):
            options |= dict.fromkeys(_S3_KEYS)
        unsupported += ["assumed.role.arn"] if options["access_key"] else []
    if providers and not (options.get("access_key") or _KNOWN_PROVIDER.search(providers)):
        unsupported.append("aws.credentials.provider")
    # Hadoop takes the bucket's own setting first, under either name.
    keys = sorted(map(key_of, _S3_ENCRYPTION), key=lambda key: key not in settings or ".bucket." not in key)
    encryption = next((key for key in keys if settings.get(key) or ".bucket." in key), "")
    algorithm, no_writing = settings.get(encryption, "").upper(), ""
    is_aws = re.search(r"^$|\.amazonaws\.com(\.cn)?/?$", options["endpoint_override"] or "")
    if algorithm and not (algorithm == "AES256" and is_aws):  # AWS does at least that to every object
        no_writing = _no_encryption(encryption, f"set `{_s3_keys(bucket, _S3_ENCRYPTION[0])[0]}` to nothing")
    if _is_true(settings.get(emr_key := "fs.s3.enableServerSideEncryption")):
        is_default = is_aws and not settings.get("fs.s3.serverSideEncryption.kms.keyId")
        no_writing = no_writing if is_default else _no_encryption(emr_key, "set it to false for this job")
    of_client = [encryption] if algorithm == "SSE-C" or algorithm.startswith("CSE") else []
    of_client += ["fs.s3.cse.enabled"] if _is_true(settings.get("fs.s3.cse.enabled")) else []
    return _access(options, [*map(key_of, unsupported), *of_client], no_writing)


def _no_encryption(key: str, then: str) -> str:
    return f"PyArrow cannot encrypt as `{key}` asks. Make that the bucket's default encryption, and {then}"


def _s3_address(get: Callable[[str], str]) -> dict[str, str | None]:
    endpoint = get("endpoint")
    if endpoint in ("", "s3.amazonaws.com"):  # Spark 3.5 fills that in
        endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL", "")
    is_plain = get("connection.ssl.enabled").lower() == "false"
    login = ":".join(quote(part, safe="") for part in (get("proxy.username"), get("proxy.password")))
    proxy = "https" if _is_true(get("proxy.ssl.enabled")) else "http"
    proxy += f"://{login + '@' if login != ':' else ''}{get('proxy.host')}"
    return {
        "endpoint_override": endpoint,
        "scheme": "http" if is_plain and "://" not in endpoint else None,
        "region": get("endpoint.region") or os.getenv("AWS_REGION") or os.getenv("AWS_DEFAULT_REGION"),
        "force_virtual_addressing": "true" if get("path.style.access").lower() == "false" else None,
        "proxy_options": get("proxy.host") and ":".join(filter(None, [proxy, get("proxy.port")])),
        # From Hadoop's BucketOwnerFullControl to S3's bucket-owner-full-control.
        "acl": re.sub(r"(?<=[a-z])(?=[A-Z])|_", "-", get("acl.default")).lower(),
    }


def _s3_identity(get: Callable[[str], str], providers: str) -> dict[str, str | None]:
    keys: dict[str, str | None] = {option: get(name) for option, name in _S3_KEYS.items()}
    first = providers.partition(",")[0]
    if "Anonymous" in first or ("Anonymous" in providers and not keys["access_key"]):
        return {"anonymous": "true"}
    if _KNOWN_PROVIDER.search(providers) and not re.search("Temporary|AssumedRole", providers):
        keys = keys | {"session_token": None} if "Simple" in providers else {}
    if "AssumedRole" not in providers:
        return keys
    role = {"role_arn": "arn", "session_name": "session.name", "external_id": "external.id"}
    return keys | {option: get(f"assumed.role.{name}") for option, name in role.items()}


def _azure(scheme: str, authority: str, settings: Mapping[str, str]) -> Access:
    container, _, host = authority.partition("@")
    if not host:  # one of PyArrow's own forms
        return Access()
    account, _, domain = host.partition(".")
    suffix = domain.partition(".")[2] or "core.windows.net"
    hosts = (host, f"{account}.dfs.{suffix}", f"{account}.blob.{suffix}")

    def key_of(name: str) -> str:
        return next((key for at in hosts if (key := f"fs.azure.{name}.{at}") in settings), f"fs.azure.{name}")

    def get(name: str) -> str:
        return settings.get(key_of(name), "")

    is_plain = scheme in ("abfs", "wasb") and get("always.use.https").lower() == "false"
    options: dict[str, str | None] = {"account_name": account}
    for service in ("blob", "dfs"):
        options[f"{service}_storage_authority"] = get("abfs.endpoint") or f".{service}.{suffix}"
        options[f"{service}_storage_scheme"] = "http" if is_plain else "https"
    kind, provider = get("account.auth.type").lower(), get("account.oauth.provider.type")
    token = (get(f"sas.{container}") or get("sas.fixed.token")).lstrip("?")
    unsupported = [
        *filter(get, ("encryption.encoded.client-provided-key", "encryption.context.provider.type"))
    ]
    if kind == "oauth" and provider.endswith((".ClientCredsTokenProvider", ".MsiTokenProvider")):
        options["client_id"] = get("account.oauth2.client.id")
        if provider.endswith(".ClientCredsTokenProvider"):
            options["client_secret"] = get("account.oauth2.client.secret")
            options["tenant_id"] = urlsplit(get("account.oauth2.client.endpoint")).path[1:].partition("/")[0]
    elif kind in ("", "sharedkey") and get("account.key"):
        options["account_key"] = get("account.key")
    elif kind in ("", "sas") and token:
        options["sas_token"] = f"?{token}"
    elif kind not in ("", "sharedkey") and not provider.endswith(".WorkloadIdentityTokenProvider"):
        unsupported.append("account.oauth.provider.type" if kind == "oauth" else "account.auth.type")
    return _access(options, [*map(key_of, unsupported)])


def _is_true(text: str | None) -> bool:
    return (text or "").lower() == "true"
