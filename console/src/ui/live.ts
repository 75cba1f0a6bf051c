// Keeping a part of the page up to date. It polls, since a browser gives all of its tabs only six
// HTTP/1 connections to a server, which streams would soon use up.
import { ApiError } from "../api/client";
import { h, patch } from "./dom";
import { sentence } from "./format";
import { alert, button, muted } from "./widgets";

interface Source<T> {
  load: () => Promise<T>;
  show: (value: T) => void;
  /** Milliseconds between loads. With Infinity, only a refresh loads again. */
  every?: number;
  /** Once it holds, the loads end. */
  until?: (value: T) => boolean;
  /** For a 404, which ends the loads too. Without it that is a failure like any other. */
  gone?: () => void;
}

export interface Live {
  /** Says that the first load is under way, or why the last one failed. */
  status: HTMLElement;
  refresh: () => void;
}

/** Loads at once, and then for as long as `signal` allows while the tab can be seen. */
export function live<T>(signal: AbortSignal, source: Source<T>): Live {
  const { every = 2000 } = source;
  const status = h("div", { class: "status" }, muted("Loading…"));
  let timer: number | undefined;
  let latest = 0;
  let isDue = false;

  async function load(): Promise<void> {
    const turn = ++latest;
    const began = performance.now();
    const isStale = () => signal.aborted || turn !== latest;

    clearTimeout(timer);
    isDue = false;
    if (isStale()) return;
    try {
      const value = await source.load();
      if (isStale()) return;
      patch(status);
      source.show(value);
      if (source.until?.(value)) return;
    } catch (error) {
      if (isStale()) return;
      if (source.gone && error instanceof ApiError && error.status === 404) {
        patch(status);
        source.gone();
        return;
      }
      patch(status, alert(sentence(error), button("Try again", load)));
    }
    // A long list or a busy server is asked less often.
    const pause = Math.max(every, Math.min(5 * (performance.now() - began), 30_000));
    if (pause < Infinity) timer = setTimeout(fallDue, pause);
  }

  function fallDue(): void {
    isDue = true;
    loadIfSeen();
  }

  function loadIfSeen(): void {
    if (isDue && !document.hidden) void load();
  }

  document.addEventListener("visibilitychange", loadIfSeen, { signal });
  queueMicrotask(() => void load());
  return { status, refresh: () => void load() };
}

/** Lifetimes of which each ends the one before, and none outlasts `parent`. */
export function successive(parent: AbortSignal): () => AbortSignal {
  let current: AbortController | undefined;

  parent.addEventListener("abort", () => current?.abort());
  return () => {
    current?.abort();
    current = new AbortController();
    if (parent.aborted) current.abort();
    return current.signal;
  };
}
