// Requests to the server that served the page.
import { endLogin, loginToken } from "./login";
import type { Operation } from "./types";

/** The most items of one list that the console loads. */
export const LIST_MAX = 5000;

export class ApiError extends Error {
  constructor(
    readonly status: number,
    message: string,
  ) {
    super(message);
  }
}

export interface Options {
  /** A Blob is sent as it is, and anything else as JSON. */
  body?: unknown;
  headers?: Record<string, string>;
  signal?: AbortSignal;
  /** In place of the login token; null for none. */
  token?: string | null;
  /** Lets the request outlive the page. */
  keepalive?: boolean;
}

/** A template tag that keeps each value inside its own path segment or query value. */
export function route(parts: TemplateStringsArray, ...values: (string | number)[]): string {
  return String.raw(parts, ...values.map(encodeURIComponent));
}

/** Beside /console/, so that a proxy may put the whole server under a prefix. */
export function urlOf(path: string): URL {
  return new URL(`..${path}`, location.href);
}

// crypto.randomUUID is missing from pages that come over plain HTTP.
function newKey(): string {
  return crypto.getRandomValues(new Uint32Array(4)).join("-");
}

async function failureOf(reply: Response): Promise<ApiError> {
  const body = (await reply.json().catch(() => null)) as {
    message?: string;
    error?: string | { message: string };
  } | null;
  const said =
    body?.message ?? (typeof body?.error === "object" ? body.error.message : body?.error);
  return new ApiError(reply.status, said ?? `the server answered with status ${reply.status}`);
}

export async function send(method: string, path: string, options: Options = {}): Promise<Response> {
  const { body, signal, keepalive, token = loginToken() } = options;
  const headers = new Headers(options.headers);
  const isJson = body !== undefined && !(body instanceof Blob);

  if (token) headers.set("Authorization", `Bearer ${token}`);
  if (method !== "GET") headers.set("Idempotency-Key", newKey());
  if (isJson) headers.set("Content-Type", "application/json");
  const reply = await fetch(urlOf(path), {
    method,
    headers,
    signal,
    keepalive,
    body: isJson ? JSON.stringify(body) : body,
    cache: "no-store",
    credentials: "omit",
  }).catch((error: unknown) => {
    throw signal?.aborted ? error : new ApiError(0, "the server cannot be reached");
  });
  if (reply.ok) return reply;
  if (reply.status === 401 && token && token === loginToken()) endLogin("expired");
  throw await failureOf(reply);
}

export async function call<T>(method: string, path: string, options?: Options): Promise<T> {
  return (await (await send(method, path, options)).json()) as T;
}

export function get<T>(path: string, signal?: AbortSignal): Promise<T> {
  return call<T>("GET", path, { signal });
}

/** The first LIST_MAX items of a paged list. */
export async function list<T>(path: string, signal?: AbortSignal, filters = ""): Promise<T[]> {
  const query = new URLSearchParams(`${filters}&limit=1000`);
  const items: T[] = [];

  for (;;) {
    const page = await get<{ data: T[]; next_cursor: string | null }>(`${path}?${query}`, signal);
    items.push(...page.data);
    if (page.next_cursor === null || items.length >= LIST_MAX) return items.slice(0, LIST_MAX);
    query.set("cursor", page.next_cursor);
  }
}

/** Starts an operation, and returns it once it has succeeded. */
export async function operate(method: string, path: string, options?: Options): Promise<Operation> {
  const headers = { Prefer: "wait=20" };
  const accepted = await call<{ operation_id: string; operation?: Operation }>(method, path, {
    ...options,
    headers: { ...headers, ...options?.headers },
  });
  let operation = accepted.operation;

  while (!operation?.completed_at) {
    const place = route`/v1/operations/${accepted.operation_id}`;
    operation = await call<Operation>("GET", place, { headers });
  }
  if (operation.state === "succeeded") return operation;
  throw new Error(operation.terminal_error?.message ?? `the operation was ${operation.state}`);
}
