// One sandbox: its name, state and actions above a row of tabs.
import { get, route } from "../api/client";
import type { Sandbox } from "../api/types";
import { go, type Page, place, setTitle } from "../page";
import { terminalTab } from "../terminal/tab";
import { type Child, h, patch, replace } from "../ui/dom";
import { sentence } from "../ui/format";
import { live, successive } from "../ui/live";
import { alert, badge, button, copyable, empty, heading, link } from "../ui/widgets";
import { actionButtons, deleteSandbox, learnRuntimes } from "./actions";
import { commandsTab } from "./commands";
import { filesTab } from "./files";
import { nameOf, pathOf } from "./names";
import { networkTab } from "./network";
import { overviewTab } from "./overview";
import type { Tab, TabVisit } from "./tab";
import { treeTab } from "./tree";

interface TabEntry {
  part: string;
  title: string;
  tab: Tab;
  /** Whether it lives on behind the others, as a shell and the plots' samples have to. */
  stays?: boolean;
}

const OVERVIEW: TabEntry = { part: "", title: "Overview", tab: overviewTab, stays: true };
const TABS: TabEntry[] = [
  OVERVIEW,
  { part: "terminal", title: "Terminal", tab: terminalTab, stays: true },
  { part: "files", title: "Files", tab: filesTab },
  { part: "commands", title: "Commands", tab: commandsTab },
  { part: "network", title: "Network", tab: networkTab },
  { part: "snapshots", title: "Snapshots and forks", tab: treeTab },
];

function tabs(id: string, visitFor: (signal: AbortSignal) => TabVisit, signal: AbortSignal): Child {
  const bar = h("nav", { class: "tabs", "aria-label": "Sandbox" });
  const body = h("div");
  const panels = new Map<TabEntry, HTMLElement>();
  const nextVisit = successive(signal);

  function show(): void {
    if (signal.aborted) return;
    const current = TABS.find((each) => each.part === place().part) ?? OVERVIEW;
    const passing = nextVisit();
    const anchor = (each: TabEntry) =>
      h(
        "a",
        { href: route`#/sandboxes/${id}/${each.part}`, "aria-current": each === current && "page" },
        each.title,
      );

    patch(bar, TABS.map(anchor));
    for (const [entry, panel] of panels) {
      panel.hidden = entry !== current;
      if (entry.stays) continue;
      panel.remove();
      panels.delete(entry);
    }
    if (panels.has(current)) return;
    const panel = h(
      "div",
      { class: "panel" },
      current.tab(visitFor(current.stays ? signal : passing)),
    );
    panels.set(current, panel);
    body.append(panel);
  }

  addEventListener("hashchange", show, { signal });
  show();
  return [bar, body];
}

export const sandboxPage: Page = ({ signal }, id) => {
  const path = pathOf(id);
  const head = h("div");
  const body = h("div");
  const updates = new EventTarget();
  const nextLife = successive(signal);
  let latest: Sandbox;

  const visitFor = (lifetime: AbortSignal): TabVisit => ({
    path,
    signal: lifetime,
    refresh,
    sandbox: () => latest,
    watch(changed) {
      updates.addEventListener("change", () => changed(latest), { signal: lifetime });
      changed(latest);
    },
  });

  function leave(): void {
    if (!signal.aborted) go("/sandboxes");
  }

  const { status, refresh } = live(signal, {
    load: async () => (await Promise.all([get<Sandbox>(path, signal), learnRuntimes(signal)]))[0],
    show(sandbox) {
      const remove = button("Delete", () => deleteSandbox(sandbox, leave), {
        kind: "quiet danger",
      });
      const title = [h("span", {}, nameOf(sandbox)), badge(sandbox.state)];

      latest = sandbox;
      setTitle(nameOf(sandbox));
      patch(
        head,
        heading(title, copyable(sandbox.id, "id"), actionButtons(sandbox, refresh), remove),
        sandbox.failure_reason && alert(sentence(sandbox.failure_reason)),
      );
      if (body.hasChildNodes()) updates.dispatchEvent(new Event("change"));
      else replace(body, tabs(id, visitFor, nextLife()));
    },
    gone() {
      nextLife();
      replace(head);
      replace(
        body,
        empty(
          "This sandbox is not here",
          "It has been deleted, or it belongs to another organization.",
        ),
      );
    },
  });
  return [h("div", { class: "back" }, link("/sandboxes", "← All sandboxes")), status, head, body];
};
