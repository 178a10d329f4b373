"""RFC 3161 timestamps from a test authority on loopback."""

import base64
import hashlib
import socket
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest
from asn1crypto import cms, tsp

from depthwall.errors import DepthwallError
from prereg.lock.timestamps import check_token, request_token
from tests.support.shared import ROOT
from tests.support.timestamp_authority import NAME, authority, serve_authority  # noqa: F401

# ruff: noqa: F811
HASH, OTHER_HASH = (hashlib.sha256(text).hexdigest() for text in (b"a lock", b"another"))


@pytest.fixture(scope="module")
def token(authority):
    return request_token(authority.url, HASH)


def test_token_is_trusted_only_under_its_root(authority, token):
    timestamp = check_token(token, HASH, authority.roots)
    assert (timestamp.authority, timestamp.trusted) == (NAME, True)
    assert abs(datetime.now(UTC) - timestamp.time) < timedelta(minutes=10)
    assert not check_token(token, HASH).trusted


def test_distrusts_other_authority_with_same_name(authority, tmp_path):
    with serve_authority(tmp_path, key="rsa") as other_authority:
        token = request_token(other_authority.url, HASH)
    assert check_token(token, HASH, other_authority.roots).trusted
    assert not check_token(token, HASH, authority.roots).trusted


def test_token_keeps_and_names_root_after_its_retirement(authority, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("certifi.where", lambda: str(authority.roots))
        token = request_token(authority.url, HASH)
        timestamp = check_token(token, HASH)
    fingerprint = hashlib.sha256(authority.run_openssl("x509 -in root.pem -outform DER")).hexdigest()
    assert timestamp.trusted and timestamp.root == f"Loopback Root (SHA-256 {fingerprint})"
    assert check_token(token, HASH) == replace(timestamp, trusted=False)
    (authority.directory / "token.tsr").write_bytes(base64.b64decode(token))
    assert b"OK" in authority.run_openssl(f"ts -verify -in token.tsr -digest {HASH} -CAfile root.pem")


def test_stored_token_verifies_after_its_certificates_expire():
    directory = ROOT / "tests/data/format3"
    timestamp = check_token((directory / "token.txt").read_text(), HASH, directory / "root.pem")
    assert (timestamp.authority, timestamp.time.date().isoformat(), timestamp.trusted) == (
        NAME,
        "2027-01-09",
        True,
    )


@pytest.mark.parametrize(
    ("signer", "algorithm", "message"),
    [("middle", "sha256", "expected time_stamping"), ("signer", "sha1", "signed with sha1")],
)
def test_rejects_wrong_key_usage_or_weak_hash(authority, token, signer, algorithm, message):
    response = tsp.TimeStampResp.load(base64.b64decode(token))
    content = response["time_stamp_token"]["content"]["encap_content_info"]["content"]
    (authority.directory / "info.der").write_bytes(bytes(content))
    signed_token = authority.run_openssl(
        f"cms -sign -in info.der -binary -nodetach -econtent_type id-smime-ct-TSTInfo -md {algorithm}"
        f" -signer {signer}.pem -inkey {signer}.key -outform DER"
    )
    response["time_stamp_token"] = cms.ContentInfo.load(signed_token)
    with pytest.raises(DepthwallError, match=message):
        check_token(base64.b64encode(response.dump()).decode(), HASH, authority.roots)


def test_accepts_granted_with_mods(authority, monkeypatch):
    create_response = authority.reply

    def grant_with_mods(query):
        response = tsp.TimeStampResp.load(create_response(query)[1])
        response["status"] = {"status": "granted_with_mods"}
        return 200, response.dump()

    monkeypatch.setattr(authority, "reply", grant_with_mods)
    assert check_token(request_token(authority.url, HASH), HASH, authority.roots).trusted


def test_openssl_verifies_token(authority, token):
    (authority.directory / "token.tsr").write_bytes(base64.b64decode(token))
    assert b"OK" in authority.run_openssl(f"ts -verify -in token.tsr -digest {HASH} -CAfile root.pem")


def test_rejects_token_for_other_hash(token):
    with pytest.raises(DepthwallError, match="another hash"):
        check_token(token, OTHER_HASH)


@pytest.mark.parametrize("is_root_trusted", [True, False])
def test_rejects_edited_token(authority, token, is_root_trusted):
    reply = base64.b64decode(token)
    time = check_token(token, HASH).time.strftime("%Y%m%d%H%M%S").encode()
    edits = [
        (reply.replace(time, b"1999" + time[4:]), HASH),
        (reply.replace(bytes.fromhex(HASH), bytes.fromhex(OTHER_HASH)), OTHER_HASH),
        (reply[:-1] + bytes([reply[-1] ^ 1]), HASH),
    ]
    for edited, digest in edits:
        with pytest.raises(DepthwallError, match="signature is wrong"):
            check_token(
                base64.b64encode(edited).decode(), digest, authority.roots if is_root_trusted else None
            )


def test_bit_flip_never_gives_different_trusted_timestamp(authority, token):
    reply, timestamp = base64.b64decode(token), check_token(token, HASH, authority.roots)
    for position in range(0, len(reply), 13):
        corrupted_reply = reply[:position] + bytes([reply[position] ^ 1]) + reply[position + 1 :]
        try:
            result = check_token(base64.b64encode(corrupted_reply).decode(), HASH, authority.roots)
        except DepthwallError:
            continue
        assert result.time == timestamp.time
        assert result == timestamp or not result.trusted


@pytest.mark.parametrize("token", ["", "not base64!", "AAAA", "é"])
def test_rejects_malformed_token(token):
    with pytest.raises(DepthwallError, match="corrupt"):
        check_token(token, HASH)


def test_rejects_unreadable_roots_file(authority, token):
    for name, message in [("absent.pem", "No such file"), ("openssl.cnf", "not a file of root certificates")]:
        with pytest.raises(DepthwallError, match=message):
            check_token(token, HASH, authority.directory / name)


def test_error_responses_omit_credentials(authority, token, monkeypatch):
    refusal = authority.reply(authority.run_openssl(f"ts -query -sha1 -digest {HASH[:40]}"))
    replies = {
        "503 Service Unavailable": (503, b"secret"),
        "302 Found": (302, b""),
        "not an RFC 3161 timestamp": (200, b"<html>secret</html>"),
        "the authority refused: .*bad_alg": refusal,
        "nonce is .*; expected": (200, base64.b64decode(token)),
    }
    url = authority.url.replace("//", "//me:secret@") + "secret?key=secret"
    for message, reply in replies.items():
        monkeypatch.setattr(authority, "reply", lambda query, reply=reply: reply)
        with pytest.raises(DepthwallError, match=message) as excinfo:
            request_token(url, HASH)
        assert "secret" not in str(excinfo.value)
    assert base64.b64decode(authority.requests[-1]["Authorization"].split()[1]) == b"me:secret"


def test_bypasses_proxy_for_loopback_and_reports_closed_port(authority, monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        closed_url = f"http://127.0.0.1:{closed.getsockname()[1]}"
        for name in ("http_proxy", "HTTP_PROXY", "ALL_PROXY"):
            monkeypatch.setenv(name, closed_url)
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        assert check_token(request_token(authority.url, HASH), HASH).authority == NAME
        with pytest.raises(DepthwallError, match=f"no timestamp from {closed_url}"):
            request_token(closed_url, HASH)


@pytest.mark.parametrize(
    "url", ["", "127.0.0.1", "ftp://me:secret@127.0.0.1", "http://me:secret@127.0.0.1:port"]
)
def test_rejects_invalid_url(url):
    with pytest.raises(DepthwallError, match=r"^Invalid --timestamp; expected an http"):
        request_token(url, HASH)
