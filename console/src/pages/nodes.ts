// The nodes of a cluster, for its operator.
import { get, route, send } from "../api/client";
import type { ClusterNode } from "../api/types";
import type { Page } from "../page";
import { confirm } from "../ui/dialog";
import { type Child, h } from "../ui/dom";
import { absolute, mebibytes } from "../ui/format";
import { live } from "../ui/live";
import { Table } from "../ui/table";
import { toast } from "../ui/toast";
import { badge, button, empty, heading, stacked, when } from "../ui/widgets";

const NODES = "/admin/api/v1/nodes";

async function tell(node: ClusterNode, verb: string, news: string): Promise<void> {
  await send("POST", NODES + route`/${node.id}:${verb}`);
  toast(news);
}

function cordon(node: ClusterNode): Promise<void> {
  return tell(node, "cordon", `Cordoned ${node.name}. It gets no more sandboxes.`);
}

function uncordon(node: ClusterNode): Promise<void> {
  return tell(node, "uncordon", `Uncordoned ${node.name}.`);
}

function drain(node: ClusterNode): Promise<void> {
  const consequence =
    "It gets no more sandboxes, and its own move to other nodes. A VM keeps its processes. " +
    "A container keeps its files, but its commands end. What no other node can take stays.";
  return confirm(`Drain ${node.name}?`, "Drain", consequence, () =>
    tell(node, "drain", `Draining ${node.name}.`),
  );
}

function forget(node: ClusterNode): Promise<void> {
  const consequence =
    "It can never rejoin with its disks, so whatever only it has is lost for good.";
  return confirm(`Forget ${node.name}?`, "Forget", consequence, () =>
    tell(node, "terminate", `Forgot ${node.name}.`),
  );
}

function actions(node: ClusterNode, refresh: () => void): Child {
  const offer = (text: string, act: typeof cordon, kind: "quiet" | "quiet danger" = "quiet") =>
    button(text, () => act(node).finally(refresh), { kind, of: node.name });

  switch (node.state) {
    case "ready":
      return [offer("Cordon", cordon), offer("Drain", drain, "quiet danger")];
    case "cordoned":
      return [offer("Uncordon", uncordon), offer("Drain", drain, "quiet danger")];
    case "draining":
      return offer("Uncordon", uncordon);
    // This state hides whether it is cordoned.
    case "down":
      return [offer("Cordon", cordon), offer("Uncordon", uncordon)];
    case "lost":
      return offer("Forget", forget, "quiet danger");
  }
}

function state(node: ClusterNode): Child {
  return badge(node.state === "draining" && node.is_drained ? "drained" : node.state);
}

function memory({ memory_free_mib: free, memory_total_mib: total }: ClusterNode): Child {
  return stacked(mebibytes(free), total !== null && `of ${mebibytes(total)}`);
}

/** By the second at first, since a lease can run out within "just now". */
function renewal(time: string): Child {
  const seconds = Math.max(0, Math.round((Date.now() - Date.parse(time)) / 1000));
  if (seconds >= 90) return when(time);
  return h("time", { datetime: time, title: absolute(time) }, `${seconds} s ago`);
}

/** A cluster lists at least the node that answers. */
function singleHost(): Child {
  return empty(
    "This server is a single host",
    "Servers that share a PostgreSQL database and an S3 bucket form a cluster, and appear here " +
      "as its nodes. The manual's page “Many hosts” has the steps.",
  );
}

export const nodesPage: Page = ({ signal }) => {
  const table = new Table<ClusterNode>("Nodes", (node) => node.id, [
    { title: "Name", kind: "wide", cell: (node) => stacked(node.name, node.address) },
    { title: "State", cell: state },
    { title: "Sandboxes", kind: "number", cell: (node) => node.sandboxes.toLocaleString("en") },
    { title: "Free memory", kind: "number", cell: memory },
    { title: "Runtimes", cell: (node) => node.runtimes?.join(", ") || "–" },
    { title: "Version", cell: (node) => node.version ?? "–" },
    { title: "Last renewal", cell: (node) => renewal(node.renewed_at) },
    { title: "Actions", kind: "actions", cell: (node) => actions(node, refresh) },
  ]);
  const { status, refresh } = live(signal, {
    load: () => get<ClusterNode[]>(NODES, signal),
    show(nodes) {
      const byName = nodes.toSorted((a, b) =>
        a.name.localeCompare(b.name, "en", { numeric: true }),
      );
      table.show(byName, singleHost);
    },
  });
  const about =
    "The hosts of the cluster. A cordoned node gets no more sandboxes, and a draining one also gives its own away.";
  return [heading("Nodes", about), status, table.element];
};
