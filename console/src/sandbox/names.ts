// How a sandbox is named and described wherever it appears.
import { route } from "../api/client";
import type { Destination, Sandbox, Snapshot } from "../api/types";
import type { Child } from "../ui/dom";
import { counted, mebibytes, shortId } from "../ui/format";
import { link } from "../ui/widgets";

export function pathOf(id: string): string {
  return route`/v1/sandboxes/${id}`;
}

export function nameOf(sandbox: Sandbox): string {
  return sandbox.name?.trim() || shortId(sandbox.id);
}

export function snapshotName(snapshot: Snapshot): string {
  return snapshot.label ?? shortId(snapshot.id);
}

export function sandboxLink(id: string, text: string): Child {
  return link(route`/sandboxes/${id}`, text);
}

export function sizeOf({ effective_resources: { vcpu, memory_mib } }: Sandbox): string {
  return vcpu ? `${counted(vcpu, "vCPU")} · ${mebibytes(memory_mib)}` : "–";
}

export function spellDestination({
  ip,
  cidr,
  domain,
  wildcard_domain,
  ports,
}: Destination): string {
  const host = ip ?? cidr ?? domain ?? wildcard_domain ?? "";
  return ports?.length ? `${host}:${ports.join(",")}` : host;
}

/** From the form that `--allow` takes, such as *.example.com:80,443. The server checks the host. */
export function parseDestination(text: string): Destination {
  const [, host = text, ports] = /^([^:]+):(\d+(?:,\d+)*)$/.exec(text) ?? [];
  const isAddress = /^[\d.]+$|:/.test(host);
  const named = host.startsWith("*") ? "wildcard_domain" : "domain";
  const kind = host.includes("/") ? "cidr" : isAddress ? "ip" : named;
  return { [kind]: host, ports: ports?.split(",").map(Number) };
}
