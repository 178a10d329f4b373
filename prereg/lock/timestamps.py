"""Requests and checks RFC 3161 timestamps, in which an authority signs a hash together with the time.

A token is the authority's response in base64, with its root certificate added if that is known.
`openssl ts -verify -digest HASH` can check it too.
"""

import asyncio
import base64
import logging
import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import certifi
import httpx
from asn1crypto import tsp
from asn1crypto.x509 import Certificate
from pyhanko.keys import load_certs_from_pemder
from pyhanko.sign.validation.generic_cms import validate_tst_signed_data
from pyhanko_certvalidator import ValidationContext

from depthwall.errors import DepthwallError
from depthwall.hosts import is_loopback_host
from depthwall.text import escape_unprintable

TIMEOUT_SECONDS = 30
MAX_RESPONSE_BYTES = 2**20

# pyHanko logs a traceback for each untrusted chain, which is a normal result here.
logging.getLogger("pyhanko").addHandler(logging.NullHandler())


@dataclass(frozen=True)
class SignedTimestamp:
    time: datetime
    authority: str
    root: str | None
    """The name and SHA-256 fingerprint of the root certificate to which the signer chains."""
    trusted: bool
    """Whether the reader trusts that root. Anyone can create one and put it in a token."""


def request_token(url: str, sha256_hex: str) -> str:
    """Send only the hash and a nonce, and return the token."""
    address, nonce = _parse_url(url), secrets.randbits(64)
    imprint = {"hash_algorithm": {"algorithm": "sha256"}, "hashed_message": bytes.fromhex(sha256_hex)}
    query = tsp.TimeStampReq({"version": 1, "message_imprint": imprint, "nonce": nonce, "cert_req": True})
    try:
        content = _post_query(address, query.dump())
        _, root = _validate_response(content, sha256_hex, _load_roots(None), nonce)
    except DepthwallError as error:  # a password, a path or a query may each hold a credential
        origin = f"{address.scheme}://{address.netloc.decode()}"
        raise DepthwallError(f"no timestamp from {origin}: {error}") from None
    if root:  # Mozilla retires roots by age, so the root is kept in the unsigned list of certificates
        response = tsp.TimeStampResp.load(content)
        response["time_stamp_token"]["content"]["certificates"].append(root)
        content = response.dump()
    return base64.b64encode(content).decode()


def check_token(token: str, sha256_hex: str, roots: Path | None = None) -> SignedTimestamp:
    """`roots` is a file of root certificates. Without it, the roots are Mozilla's."""
    try:
        content = base64.b64decode("".join(token.split()), validate=True)
    except ValueError:
        raise DepthwallError(f"the timestamp token {token!r:.40} is corrupt; expected base64") from None
    return _validate_response(content, sha256_hex, _load_roots(roots))[0]


def _parse_url(url: str) -> httpx.URL:
    try:
        address = httpx.URL(url)
        if address.scheme in ("http", "https") and address.host and (address.port or 0) < 2**16:
            return address
    except httpx.InvalidURL, ValueError:  # its message could quote a password
        pass
    raise DepthwallError("Invalid --timestamp; expected an http:// or https:// URL")


def _post_query(address: httpx.URL, query: bytes) -> bytes:
    try:  # a proxy cannot reach this machine's loopback
        client = httpx.Client(trust_env=not is_loopback_host(address.host), timeout=TIMEOUT_SECONDS)
    except ValueError, ImportError, OSError, httpx.InvalidURL:
        raise DepthwallError("invalid proxy variable or SSL_CERT_FILE; expected a URL or a file") from None
    headers, content = {"Content-Type": "application/timestamp-query"}, b""
    try:
        with client, client.stream("POST", address, content=query, headers=headers) as response:
            if (status := response.status_code) != httpx.codes.OK:
                raise DepthwallError(f"status {status} {httpx.codes.get_reason_phrase(status)}; expected 200")
            for chunk in response.iter_bytes():
                if len(content := content + chunk) > MAX_RESPONSE_BYTES:
                    raise DepthwallError(f"response too long; expected at most {MAX_RESPONSE_BYTES:,} bytes")
    except httpx.HTTPError as error:
        cause = error if isinstance(error, httpx.ConnectError) else type(error).__name__
        raise DepthwallError(f"{cause}; expected a response") from None
    return content


def _validate_response(
    content: bytes, sha256_hex: str, roots: Sequence[Certificate], nonce: int | None = None
) -> tuple[SignedTimestamp, Certificate | None]:
    """Return the timestamp, and the certificate in `roots` to which it chains, if any."""
    try:
        response = tsp.TimeStampResp.load(content, strict=True)
        status = tsp.PKIStatusInfo.load(response.contents).native  # a refusal is not a whole TimeStampResp
        if status["status"] not in ("granted", "granted_with_mods"):
            causes = [status["status"], *(status["status_string"] or []), *sorted(status["fail_info"] or [])]
            description = escape_unprintable(", ".join(causes))
            raise DepthwallError(f"the authority refused: {description:.200}; expected the status granted")
        signed_data = response["time_stamp_token"]["content"]
        signer, trusted_root = _validate_signature(signed_data, roots)
        certificates = [choice.chosen for choice in signed_data["certificates"]]
        embedded_roots = [certificate for certificate in certificates if certificate.self_issued]
        root = trusted_root or _validate_signature(signed_data, embedded_roots)[1]
        info = signed_data["encap_content_info"]["content"].parsed.native
        root_name = root and f"{_get_subject_name(root)} (SHA-256 {root.sha256.hex()})"
        timestamp = SignedTimestamp(
            info["gen_time"], _get_subject_name(signer), root_name, bool(trusted_root)
        )
    except DepthwallError:
        raise
    except Exception:  # the ASN.1 parser is lazy, and raises many types
        raise DepthwallError("this is not an RFC 3161 timestamp, or it is corrupt; expected DER") from None
    imprint = info["message_imprint"]
    if (imprint["hash_algorithm"]["algorithm"], imprint["hashed_message"].hex()) != ("sha256", sha256_hex):
        raise DepthwallError(f"the timestamp is for another hash; expected the SHA-256 hash {sha256_hex}")
    if nonce not in (None, info["nonce"]):
        raise DepthwallError(f"the timestamp's nonce is {info['nonce']}; expected {nonce}")
    return timestamp, trusted_root


def _validate_signature(
    signed_data: tsp.SignedData, roots: Sequence[Certificate]
) -> tuple[Certificate, Certificate | None]:
    """Return the signer and its root. The chain is validated at the token's time, so it does not expire."""
    info = signed_data["encap_content_info"]["content"].parsed.native
    context = ValidationContext(trust_roots=roots, moment=info["gen_time"])
    imprint = info["message_imprint"]["hashed_message"]
    status = asyncio.run(validate_tst_signed_data(signed_data, context, lambda algorithm: imprint))
    if not (status["intact"] and status["valid"]):
        raise DepthwallError("the timestamp's signature is wrong; expected the token as it was signed")
    signer, key_usages = status["signing_cert"], status["signing_cert"].extended_key_usage_value
    if status["md_algorithm"] in ("md2", "md5", "sha1"):
        raise DepthwallError(
            f"the timestamp is signed with {status['md_algorithm']}; expected SHA-2 or SHA-3"
        )
    if not key_usages or "time_stamping" not in key_usages.native:
        raise DepthwallError("the timestamp's signer has other key usages; expected time_stamping")
    is_chained = status["trust_problem_indic"] is None
    return signer, status["validation_path"].trust_anchor.certificate if is_chained else None


def _get_subject_name(certificate: Certificate) -> str:
    subject = certificate.subject
    return escape_unprintable(subject.native.get("common_name") or subject.human_friendly)


def _load_roots(path: Path | None) -> list[Certificate]:
    path = path or Path(certifi.where())
    try:
        roots = load_certs_from_pemder([path])  # type: ignore[no-untyped-call]
        return [root for root in roots if root.subject]  # the parser is lazy
    except OSError as error:
        raise DepthwallError(f"{path}: {error.strerror}; expected a file of root certificates") from error
    except ValueError, TypeError:
        raise DepthwallError(f"{path}: not a file of root certificates; expected PEM or DER") from None
