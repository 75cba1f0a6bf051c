// The dialogs that make a sandbox.
import { list, operate, route } from "../api/client";
import type { Runtime, Snapshot, Template } from "../api/types";
import { go } from "../page";
import { ask } from "../ui/dialog";
import { type Child, h } from "../ui/dom";
import { checkbox, input, select, sideBySide, textArea, type Values } from "../ui/form";
import { parseDestination, snapshotName } from "./names";

export interface Profile {
  name: string;
  default?: boolean;
}

function parsePairs(text: string, what: string): Record<string, string> {
  const lines = text.split("\n").filter((line) => line.trim());
  return Object.fromEntries(
    lines.map((line) => {
      const at = line.indexOf("=");
      if (at < 1)
        throw new Error(`each line of the ${what} must be KEY=VALUE, and “${line}” is not`);
      return [line.slice(0, at).trim(), line.slice(at + 1)];
    }),
  );
}

export function egressFields(profiles: Profile[]): Child {
  const boxes = profiles.map((each) => checkbox(each.name, "profile", !!each.default, each.name));
  return [
    input(
      "Allowed destinations",
      "allow",
      { placeholder: "example.com:443 *.example.org" },
      "Names, addresses or ranges, with spaces between them. Leave it empty for the default policy.",
    ),
    boxes.length > 0 && h("fieldset", {}, h("legend", {}, "Egress profiles"), boxes),
  ];
}

/** What those fields hold, as a policy and the header that chooses profiles. */
export function egressOf(values: Values, profiles: Profile[]) {
  const allow = values.text("allow")?.split(/\s+/).map(parseDestination);
  const chosen = values.all("profile");
  const changes = profiles
    .filter((each) => chosen.includes(each.name) !== !!each.default)
    .map((each) => (each.default ? "-" : "+") + each.name);
  const headers: Record<string, string> = {};

  if (changes.length) headers["X-Space-Egress-Profiles"] = changes.join(" ");
  return { policy: allow && { egress: { default_action: "deny", allow } }, headers };
}

async function create(body: object, headers?: Record<string, string>): Promise<void> {
  const from = location.hash;
  const operation = await operate("POST", "/v1/sandboxes", { body, headers });
  // A first boot is slow, and the user may have gone on to something else.
  if (location.hash === from) go(route`/sandboxes/${operation.target_id}`);
}

export async function createSandbox(template = "seed:latest"): Promise<void> {
  const [templates, runtimes, profiles] = await Promise.all([
    list<Template>("/v1/templates"),
    list<Runtime>("/v1/runtimes"),
    list<Profile>("/v1/egress-profiles"),
  ]);
  const references = templates
    .flatMap((each) => each.variants)
    .filter((variant) => variant.tag !== null || variant.reference === template)
    .map(({ reference }): [string, string] => [reference, reference]);
  const runtimeNames = runtimes
    .filter((each) => each.available || each.default)
    .map((each): [string, string] =>
      each.default ? ["", `Default (${each.resolves_to ?? each.name})`] : [each.name, each.name],
    );
  const size = { type: "number", min: 1, placeholder: "Default" };

  const fields = [
    input("Name", "name", { placeholder: "Optional" }),
    sideBySide(
      select("Template", "template", references, template),
      select("Runtime", "runtime", runtimeNames, ""),
    ),
    sideBySide(
      input("vCPUs", "vcpu", size),
      input("Memory (MiB)", "memory", size),
      input("Disk (MiB)", "disk", size),
    ),
    egressFields(profiles),
    sideBySide(
      textArea("Metadata", "metadata", { placeholder: "KEY=VALUE, one a line" }),
      textArea("Environment", "env", { placeholder: "NAME=VALUE, one a line" }),
    ),
    sideBySide(
      input("Idle timeout", "idle", { placeholder: "Such as 10m or 2h" }),
      select("When idle", "action", [
        ["", "Sleep until it is used"],
        ["delete", "Delete"],
      ]),
    ),
  ];
  await ask("New sandbox", "Create", fields, (values) => {
    const { policy, headers } = egressOf(values, profiles);
    const body = {
      name: values.text("name"),
      template: values.text("template"),
      runtime: values.text("runtime"),
      resources: {
        vcpu: values.number("vcpu"),
        memory_mib: values.number("memory"),
        disk_mib: values.number("disk"),
      },
      metadata: parsePairs(values.raw("metadata"), "metadata"),
      env: parsePairs(values.raw("env"), "environment"),
      idle_timeout: values.text("idle"),
      idle_action: values.text("action"),
      network_policy: policy,
    };
    return create(body, headers);
  });
}

export function createFromSnapshot(snapshot: Snapshot): Promise<void> {
  const fields = input("Name", "name", { placeholder: "Optional" });
  return ask(`New sandbox from ${snapshotName(snapshot)}`, "Create", fields, (values) =>
    create({ snapshot: snapshot.id, name: values.text("name") }),
  );
}
