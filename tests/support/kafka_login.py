"""A broker's side of a SASL login, with PLAIN (RFC 4616), SCRAM-SHA-256 (RFC 5802) or OAUTHBEARER (RFC 7628)."""

import hashlib
import hmac
from base64 import b64decode, b64encode

from kafka import errors
from kafka.protocol.sasl import SaslAuthenticateResponse, SaslHandshakeRequest, SaslHandshakeResponse

_MECHANISMS = ["PLAIN", "SCRAM-SHA-256", "OAUTHBEARER"]
_SALT, _ROUNDS = b"salt", 4096


def _signed(key, text):
    return hmac.digest(key, text.encode(), "sha256")


class Login:
    """Of one connection. With no `users`, it is a listener that wants none."""

    def __init__(self, users):
        self._users, self.is_done = users, users is None
        self._mechanism = self._name = self._said = None

    def answer(self, request):
        if isinstance(request, SaslHandshakeRequest):
            self._mechanism = request.mechanism
            error = errors.NoError if request.mechanism in _MECHANISMS else errors.UnsupportedSaslMechanismError
            error = errors.IllegalSaslStateError if self._users is None else error
            return SaslHandshakeResponse(error_code=error.errno, mechanisms=_MECHANISMS)
        scram = self._check_proof if self._said else self._challenge
        step = {"PLAIN": self._plain, "OAUTHBEARER": self._bearer}.get(self._mechanism, scram)
        if (reply := step(bytes(request.auth_bytes).decode())) is None:
            return SaslAuthenticateResponse(
                error_code=errors.SaslAuthenticationFailedError.errno,
                error_message="Authentication failed: Invalid username or password",
                auth_bytes=b"",
            )
        return SaslAuthenticateResponse(error_code=0, auth_bytes=reply.encode())

    def _plain(self, message):
        _, name, password = message.split("\0")
        self.is_done = self._users.get(name) == password
        return "" if self.is_done else None

    def _bearer(self, message):
        """Any user's password is a token."""
        self.is_done = message.split("\1")[1].removeprefix("auth=Bearer ") in self._users.values()
        return "" if self.is_done else None

    def _challenge(self, message):
        bare = message.removeprefix("n,,")
        self._name, nonce = (field[2:] for field in bare.split(","))
        challenge = f"r={nonce}more,s={b64encode(_SALT).decode()},i={_ROUNDS}"
        self._said = f"{bare},{challenge}"
        return challenge if self._name in self._users else None

    def _check_proof(self, message):
        rest, proof = message.split(",p=")
        said = f"{self._said},{rest}"
        salted = hashlib.pbkdf2_hmac("sha256", self._users[self._name].encode(), _SALT, _ROUNDS)
        key = _signed(salted, "Client Key")
        signature = _signed(hashlib.sha256(key).digest(), said)
        self.is_done = b64decode(proof) == bytes(a ^ b for a, b in zip(key, signature, strict=True))
        return f"v={b64encode(_signed(_signed(salted, 'Server Key'), said)).decode()}" if self.is_done else None
