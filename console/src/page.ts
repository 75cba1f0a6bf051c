// What a page is given. The place is in the URL's fragment: #/SECTION/ID/PART?QUERY.
import type { Me } from "./api/types";
import type { Child } from "./ui/dom";

export interface Visit {
  me: Me;
  /** Ends when the user leaves the page. A move to another PART stays on it. */
  signal: AbortSignal;
}

export type Page = (visit: Visit, id: string) => Child;

export function place(): { section: string; id: string; part: string; query: URLSearchParams } {
  const [path = "", query] = location.hash.split("?");
  const [, section, id = "", part = ""] = path.split("/");
  return { section: section || "sandboxes", id, part, query: new URLSearchParams(query) };
}

export function go(path: string): void {
  location.hash = path;
}

/** Keeps filters in the URL, for a reload or a link, without adding to the history. */
export function remember(filters: Record<string, string>): void {
  const query = new URLSearchParams(Object.entries(filters).filter(([, value]) => value));
  const path = location.hash.split("?")[0] || "#/";
  history.replaceState(null, "", query.size ? `${path}?${query}` : path);
}

export function setTitle(title: string): void {
  document.title = `${title} · Berth`;
}

export function isAdmin(me: Me): boolean {
  return me.user.role === "admin";
}
