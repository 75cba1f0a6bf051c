// What each tab of a sandbox's page is given.
import type { Sandbox } from "../api/types";
import { type Child, h, patch } from "../ui/dom";
import { empty } from "../ui/widgets";
import { toggleButton } from "./actions";

export interface TabVisit {
  /** The sandbox's path in the API. */
  path: string;
  signal: AbortSignal;
  /** The latest that is known. */
  sandbox: () => Sandbox;
  /** Calls back at once, and whenever the sandbox has been loaded again. */
  watch: (changed: (sandbox: Sandbox) => void) => void;
  refresh: () => void;
}

export type Tab = (visit: TabVisit) => Child;

/**
 * For a tab that reaches into the guest, which could wake it: while the sandbox does not run, a
 * notice stands in for `content`. `begin` is called each time that it is found running again.
 */
export function whileRunning(
  visit: TabVisit,
  purpose: string,
  content: HTMLElement,
  begin: () => void,
): Child {
  const notice = h("div", { class: "table" });

  content.hidden = true;
  visit.watch((sandbox) => {
    const isRunning = sandbox.state === "running";
    const wasHidden = content.hidden;
    const title = `This sandbox ${sandbox.state === "failed" ? "has" : "is"} ${sandbox.state}`;
    const advice = `It has to run before you can ${purpose}.`;

    content.hidden = !isRunning;
    patch(notice, !isRunning && empty(title, advice, toggleButton(sandbox, visit.refresh)));
    if (isRunning && wasHidden) queueMicrotask(begin);
  });
  return [notice, content];
}
