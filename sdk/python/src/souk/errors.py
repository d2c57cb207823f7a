"""What can go wrong. An agent's own failure is a RunError, and never an APIError."""

from .types import Problem, Run


class SoukError(Exception):
    """If an invoke raises one, the run may be going even so.

    Wait for run_id, or invoke again with idempotency_key: neither starts a second run.
    """

    run_id: str | None = None
    idempotency_key: str | None = None


class RunError(SoukError):
    """A run ended with no result."""

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self.run, self.run_id = run, run["run"]

    def __str__(self) -> str:
        cause = self.run.get("error") or "its result is not available"
        return f"run {self.run_id} ended as {self.run['status']}: {cause}"


class NetworkError(SoukError):
    """The gateway could not be reached, or its answer broke off."""


class WebhookError(SoukError):
    """A request is not a fresh webhook, signed with the secret."""


class APIError(SoukError):
    """The platform refused. Its code, such as "consent_required", never changes."""

    def __init__(self, problem: Problem, retry_after: float = 0) -> None:
        super().__init__(problem, retry_after)
        self.problem, self.retry_after = problem, retry_after
        self.status, self.code = problem["status"], problem["code"]

    def __str__(self) -> str:
        return self.problem.get("detail") or self.problem["title"]


class InvalidRequestError(APIError):
    """HTTP 400, 413 or 422."""


class AuthenticationError(APIError):
    """HTTP 401."""


class ForbiddenError(APIError):
    """HTTP 402 or 403."""


class NotFoundError(APIError):
    """HTTP 404."""


class ConflictError(APIError):
    """HTTP 409."""


class RateLimitError(APIError):
    """HTTP 429."""


class ServerError(APIError):
    """HTTP 500 or more."""
