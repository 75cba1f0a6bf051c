// The audit log, a page at a time. The operator can also read that of all organizations.
import { get } from "../api/client";
import type { AuditEvent } from "../api/types";
import type { Page } from "../page";
import { h, patch } from "../ui/dom";
import { checkbox } from "../ui/form";
import { absolute, shortId } from "../ui/format";
import { live } from "../ui/live";
import { Table } from "../ui/table";
import { badge, button, empty, heading, muted, searchBox, stacked } from "../ui/widgets";

const PAGE_EVENTS = 50;

export const auditPage: Page = ({ me, signal }) => {
  const action = searchBox("Action", "An action, exactly as it is listed", restart);
  const everyone = checkbox("All organizations", "all", false);
  const pager = h("nav", { class: "pager", "aria-label": "Pages of the audit log" });
  /** For each page that is newer than the one shown, its last event. */
  let trail: string[] = [];

  function only(name: string): void {
    action.value = name;
    restart();
  }

  const table = new Table<AuditEvent>("Audit log", (event) => event.id, [
    { title: "Time", cell: (event) => absolute(event.created_at) },
    {
      title: "Who",
      kind: "wide",
      cell: (event) =>
        stacked(
          event.actor_email ?? muted("unknown"),
          event.key_id && `key ${shortId(event.key_id)}`,
        ),
    },
    {
      title: "Action",
      cell: (event) => button(event.action, () => only(event.action), { kind: "link" }),
    },
    { title: "Target", kind: "wide", cell: (event) => h("code", {}, event.target) },
    { title: "Outcome", cell: (event) => badge(event.outcome) },
    { title: "From", cell: (event) => event.address },
  ]);

  function load(): Promise<AuditEvent[]> {
    const base = everyone.matches(":has(:checked)") ? "/admin/api/v1" : "/auth/v1";
    const query = new URLSearchParams({ limit: String(PAGE_EVENTS + 1) });
    const before = trail.at(-1);

    if (before) query.set("before", before);
    if (action.value.trim()) query.set("action", action.value.trim());
    return get(`${base}/audit-events?${query}`, signal);
  }

  function show(events: AuditEvent[]): void {
    const shown = events.slice(0, PAGE_EVENTS);
    const hasOlder = events.length > PAGE_EVENTS;
    const newer = trail.slice(0, -1);
    const older = [...trail, shown.at(-1)?.id ?? ""];

    table.show(shown, () =>
      empty(
        "No events",
        action.value ? "None has this action." : "Logins and changes appear here.",
      ),
    );
    patch(
      pager,
      (hasOlder || trail.length > 0) && [
        button("Newer", () => turnTo(newer), { disabled: !trail.length }),
        button("Older", () => turnTo(older), { disabled: !hasOlder }),
      ],
    );
  }

  function turnTo(wanted: string[]): void {
    trail = wanted;
    refresh();
  }

  function restart(): void {
    turnTo([]);
  }

  const { status, refresh } = live(signal, { load, show, every: 5000 });
  everyone.onchange = restart;
  return [
    heading("Audit log", "Who did what, newest first."),
    h("div", { class: "toolbar" }, action, me.is_operator && everyone),
    status,
    table.element,
    pager,
  ];
};
