import type { Problem, Run } from "./types.js";

/**
 * If an invoke throws one, the run may be going even so.
 * Wait for `run_id`, or invoke again with `idempotency_key`: neither starts a second run.
 */
export class SoukError extends Error {
  override name = this.constructor.name;
  run_id?: string;
  idempotency_key?: string;
}

/** A run ended with no result. An agent's own failure is this, and never an APIError. */
export class RunError extends SoukError {
  constructor(readonly run: Run) {
    super(`run ${run.run} ended as ${run.status}: ${run.error ?? "its result is not available"}`);
    this.run_id = run.run;
  }
}

/** The gateway could not be reached, or its answer broke off. */
export class NetworkError extends SoukError {}

/** A request is not a fresh webhook, signed with the secret. */
export class WebhookError extends SoukError {}

/** The platform refused. */
export class APIError extends SoukError {
  readonly status: number;
  /** Such as "consent_required". A code never changes. */
  readonly code: string;

  constructor(
    readonly problem: Problem,
    /** In seconds. */
    readonly retry_after = 0,
  ) {
    super(problem.detail ?? problem.title);
    this.status = problem.status;
    this.code = problem.code;
  }
}

/** HTTP 400, 413 or 422. */
export class InvalidRequestError extends APIError {}
/** HTTP 401. */
export class AuthenticationError extends APIError {}
/** HTTP 402 or 403. */
export class ForbiddenError extends APIError {}
/** HTTP 404. */
export class NotFoundError extends APIError {}
/** HTTP 409. */
export class ConflictError extends APIError {}
/** HTTP 429. */
export class RateLimitError extends APIError {}
/** HTTP 500 or more. */
export class ServerError extends APIError {}
