// Brief news of how an action went.
import { h } from "./dom";
import { sentence } from "./format";

const SHOWN_MAX = 3;

export const toasts = h("div", { class: "toasts", role: "status" });

function add(text: string, kind: string): HTMLElement {
  const dismiss = h("button", { class: "quiet", "aria-label": "Dismiss" }, "×");
  const note = h("div", { class: `toast ${kind}` }, h("span", {}, text), dismiss);

  dismiss.onclick = () => note.remove();
  toasts.append(note);
  if (toasts.children.length > SHOWN_MAX) toasts.firstElementChild?.remove();
  return note;
}

export function toast(text: string): void {
  const note = add(text, "good");
  setTimeout(() => note.remove(), 5000);
}

/** It stays until it is dismissed. */
export function toastFailure(error: unknown): void {
  if (!(error instanceof DOMException && error.name === "AbortError")) add(sentence(error), "bad");
}
