"""The bearer tokens that simulators and admins must present."""

import hmac
import logging
import secrets
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import grpc

from thrust_rl_core.errors import UsageError
from thrust_rl_core.files import replacing
from thrust_rl_core.transport.channels import is_loopback, split_address
from thrust_rl_core.transport.tokens import (
    ADMIN_TOKEN,
    SIMULATOR_TOKEN,
    Role,
    read_token,
    shared_folder,
    token_file,
    token_left,
)
from thrust_rl_learner.server.rpc import Context

logger = logging.getLogger(__name__)

_OPEN_SERVICES = ("/grpc.health.v1.", "/grpc.reflection.")
# They die with the process, so a stranger who takes the port afterwards learns nothing from our clients.
_OWN: dict[Role, str] = {"simulator": secrets.token_hex(32), "admin": secrets.token_hex(32)}


@dataclass(frozen=True)
class Tokens:
    """The simulators' token and the admin's. Where one is None, that role needs none."""

    simulator: str | None
    admin: str | None

    @classmethod
    def for_address(cls, address: str, insecure: bool) -> "Tokens":
        """Read the tokens, and refuse a set-up that would let strangers in unasked."""
        tokens = cls(read_token(SIMULATOR_TOKEN), read_token(ADMIN_TOKEN))
        if tokens.simulator and tokens.admin in (None, tokens.simulator):
            raise UsageError(
                "simulators could steer the run", f"Set {ADMIN_TOKEN} too, to a different token."
            )
        if not (tokens.simulator or insecure or shared_folder() or is_loopback(split_address(address)[0])):
            raise UsageError(
                f"anyone who can reach {address} could steer the run",
                f"Set {SIMULATOR_TOKEN} and {ADMIN_TOKEN}, or pass --insecure on a private network.",
            )
        return tokens

    def completed(self) -> "Tokens":
        """Return these tokens, with this process's own for each that is not set."""
        return Tokens(self.simulator or _OWN["simulator"], self.admin or _OWN["admin"])

    @contextmanager
    def left_for_owner(self, port: int) -> Iterator[None]:
        """Keep the tokens that this process has made in files which only its account can read."""
        own = [role for role, token in _OWN.items() if token == getattr(self, role)]
        try:
            for role in own:
                token_file(role, port).parent.mkdir(parents=True, exist_ok=True)
                with replacing(token_file(role, port), private=True) as file:
                    file.write_text(_OWN[role])
        except (OSError, RuntimeError) as error:
            logger.warning(
                "cannot leave tokens for your commands and simulators: %s. Set %s and %s, or XDG_STATE_HOME.",
                *(error, SIMULATOR_TOKEN, ADMIN_TOKEN),
            )
        try:
            yield
        finally:
            for role in own:
                if token_left(role, port) == _OWN[role]:
                    with suppress(OSError):
                        token_file(role, port).unlink()

    def refusal(self, method: str, authorization: str) -> tuple[grpc.StatusCode, str] | None:
        """Return why a call is not allowed, if it is not."""
        is_simulator, is_admin = (
            token is not None and hmac.compare_digest(authorization.encode(), f"Bearer {token}".encode())
            for token in (self.simulator, self.admin)
        )
        if is_admin or method.startswith(_OPEN_SERVICES):
            return None
        if method.startswith("/thrust_rl.v1.Learner/"):
            allowed, variable = is_simulator or self.simulator is None, SIMULATOR_TOKEN
        elif is_simulator:
            reason = f"the simulator token cannot steer the run. Set {ADMIN_TOKEN}."
            return grpc.StatusCode.PERMISSION_DENIED, reason
        else:
            allowed, variable = self.admin is None, ADMIN_TOKEN
        remedy = f"Set {variable} to the learner's."
        if _OWN["simulator"] == self.simulator:
            remedy = f"Use the learner's account and host, or give it {SIMULATOR_TOKEN} and {ADMIN_TOKEN}."
        reason = f"the token is {'wrong' if authorization else 'missing'}. {remedy}"
        return None if allowed else (grpc.StatusCode.UNAUTHENTICATED, reason)


class TokenInterceptor(grpc.aio.ServerInterceptor):
    """Refuses a call before any of its messages is read."""

    def __init__(self, tokens: Tokens) -> None:
        self._tokens = tokens

    async def intercept_service(
        self, continuation: Callable[[grpc.HandlerCallDetails], Awaitable[Any]], handler_call_details: Any
    ) -> Any:
        authorization = str(dict(handler_call_details.invocation_metadata).get("authorization", ""))
        refusal = self._tokens.refusal(handler_call_details.method, authorization)
        if refusal is None:
            return await continuation(handler_call_details)

        async def refuse(requests: Any, context: Context) -> None:
            await context.abort(*refusal)

        # On the wire every call is a two-way stream, and only this kind of handler starts without reading.
        return grpc.stream_stream_rpc_method_handler(refuse)
