// The tree of snapshots and forks, and what can be done with a snapshot.
import { list, operate, route, send } from "../api/client";
import type { Sandbox, Snapshot } from "../api/types";
import { confirm } from "../ui/dialog";
import { type Child, h } from "../ui/dom";
import { bytes, clipped, shortId } from "../ui/format";
import { live } from "../ui/live";
import { Table } from "../ui/table";
import { toast } from "../ui/toast";
import { badge, button, empty, muted, when } from "../ui/widgets";
import { createFromSnapshot } from "./create";
import { type Line, linesOf, type Member, relate, rootOf } from "./lineage";
import { nameOf, pathOf, sandboxLink, snapshotName } from "./names";
import type { Tab } from "./tab";

function rollBack(sandbox: Sandbox, snapshot: Snapshot): Promise<void> {
  const title = `Roll ${nameOf(sandbox)} back to ${snapshotName(snapshot)}?`;
  const consequence =
    "Its commands end, and all that has changed since this snapshot is lost. Other snapshots stay.";
  return confirm(title, "Roll back", consequence, async () => {
    const body = { snapshot_name: snapshot.id, auto_restart: true };
    await operate("POST", `${pathOf(sandbox.id)}:rollback`, { body });
    toast(`Rolled ${nameOf(sandbox)} back.`);
  });
}

function deleteSnapshot(snapshot: Snapshot): Promise<void> {
  const consequence = "It is lost for good. Sandboxes that were made from it stay as they are.";
  return confirm(
    `Delete the snapshot ${snapshotName(snapshot)}?`,
    "Delete",
    consequence,
    async () => {
      await send("DELETE", route`/v1/snapshots/${snapshot.id}`);
      toast("Deleted the snapshot.");
    },
  );
}

function actions({ snapshot, parent }: Member, refresh: () => void): Child {
  if (!snapshot) return null;
  const of = snapshotName(snapshot);
  const owner = parent?.sandbox;
  return [
    owner &&
      button("Roll back", () => rollBack(owner, snapshot).then(refresh), {
        kind: "quiet",
        of: `to ${of}`,
      }),
    button("New sandbox", () => createFromSnapshot(snapshot), { kind: "quiet", of: `from ${of}` }),
    button("Delete", () => deleteSnapshot(snapshot).then(refresh), {
      kind: "quiet danger",
      of: `snapshot ${of}`,
    }),
  ];
}

function title({ id, sandbox, snapshot }: Member, current?: string): Child {
  if (snapshot) return h("span", {}, snapshotName(snapshot));
  if (!sandbox) return muted(shortId(id));
  const name = clipped(nameOf(sandbox), 80);
  return id === current ? h("strong", {}, name) : sandboxLink(id, name);
}

function branch({ member, continues }: Line, current?: string): Child {
  const guides = continues.map((more, level) =>
    h("i", {
      class: `guide ${more ? "continues" : ""} ${level === continues.length - 1 ? "joins" : ""}`,
    }),
  );
  const mark = h("i", { class: member.snapshot ? "mark snapshot" : "mark" });
  return h("div", { class: "branch" }, guides, mark, title(member, current));
}

function kind({ snapshot, parent }: Member): string {
  if (!snapshot) return parent ? "Fork" : "Sandbox";
  const holds = snapshot.snapshot_type === "full" ? "memory and disk" : "disk";
  return `${snapshot.retention_tier ? "Periodic snapshot" : "Snapshot"} of ${holds}`;
}

function state({ sandbox, snapshot }: Member, isCluster: boolean): Child {
  if (!snapshot) return badge(sandbox?.state ?? "deleted");
  if (snapshot.durable_at) return ["Durable ", when(snapshot.durable_at)];
  return isCluster && muted("Not yet durable");
}

/** The family of the sandbox `current`, or without one, every family. */
export function tree(signal: AbortSignal, current?: string): Child {
  let isCluster = false;
  const table = new Table<Line>("Snapshots and forks", (line) => line.member.id, [
    { title: "Name", kind: "wide", cell: (line) => branch(line, current) },
    { title: "Kind", cell: ({ member }) => kind(member) },
    { title: "State", cell: ({ member }) => state(member, isCluster) },
    {
      title: "Size",
      kind: "number",
      cell: ({ member }) => member.snapshot && bytes(member.snapshot.size_bytes),
    },
    {
      title: "Created",
      cell: ({ member }) => when((member.sandbox ?? member.snapshot)?.created_at ?? null),
    },
    { title: "Actions", kind: "actions", cell: ({ member }) => actions(member, refresh) },
  ]);
  const advice =
    "A snapshot saves a sandbox so that you can go back to it. A fork is a copy that runs beside it.";

  const { status, refresh } = live(signal, {
    load: () =>
      Promise.all([
        list<Sandbox>("/v1/sandboxes", signal),
        list<Snapshot>("/v1/snapshots", signal),
      ]),
    show([sandboxes, snapshots]) {
      const members = [...relate(sandboxes, snapshots).values()];
      const roots = current
        ? members.filter((member) => member.id === current).map(rootOf)
        : members.filter((member) => !member.parent);
      const lines = roots.filter((root) => root.children.length).flatMap(linesOf);
      // Only the operator may list the nodes.
      isCluster ||=
        sandboxes.some((each) => each.node) || snapshots.some((each) => each.durable_at);
      table.show(lines, () => empty("No snapshots or forks yet", advice));
    },
  });
  table.element.classList.add("tree");
  return [status, table.element];
}

export const treeTab: Tab = ({ signal, sandbox }) => tree(signal, sandbox().id);
