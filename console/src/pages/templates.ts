// Templates, and the builds that make them.
import { call, list, route, send } from "../api/client";
import type { Build, Template, Variant } from "../api/types";
import { go, type Page } from "../page";
import { createSandbox, egressFields, egressOf, type Profile } from "../sandbox/create";
import { ask, confirm } from "../ui/dialog";
import { h } from "../ui/dom";
import { input, textArea } from "../ui/form";
import { bytes, clipped, elapsed } from "../ui/format";
import { live } from "../ui/live";
import { Table } from "../ui/table";
import { badge, button, empty, heading, link, muted, stacked, when } from "../ui/widgets";

type Release = Variant & { template: Template };

async function newTemplate(): Promise<void> {
  const profiles = await list<Profile>("/v1/egress-profiles");
  const fields = [
    input("Name", "tag", { required: true, placeholder: "tools:latest" }),
    textArea(
      "Dockerfile",
      "dockerfile",
      {
        rows: 8,
        required: true,
        class: "mono",
        placeholder: "FROM seed\nRUN pip install requests",
      },
      "To COPY files of your own, use berth template build.",
    ),
    egressFields(profiles),
  ];
  await ask("Build a template", "Build", fields, async (values) => {
    const { policy, headers } = egressOf(values, profiles);
    const body = {
      tags: [values.text("tag")],
      dockerfile: values.raw("dockerfile"),
      builder: { network_policy: policy },
    };
    const build = await call<Build>("POST", "/v1/template-builds", { body, headers });
    go(route`/templates/${build.id}`);
  });
}

function digestOf(release: Release): string {
  return release.content_hash.replace("sha256:", "");
}

function remove(release: Release): Promise<void> {
  const { template, tag, reference } = release;
  const leaf = tag === null ? route`releases/${digestOf(release)}` : route`tags/${tag}`;
  return confirm(
    `Remove ${reference}?`,
    "Remove",
    "Sandboxes and snapshots that use it go on working.",
    async () => {
      await send("DELETE", route`/v1/templates/${template.name}/` + leaf);
    },
  );
}

export const templatesPage: Page = ({ signal }) => {
  const releases = new Table<Release>("Templates", (each) => each.reference, [
    { title: "Template", kind: "wide", cell: (each) => each.reference },
    {
      title: "Digest",
      cell: (each) => h("code", { title: each.content_hash }, digestOf(each).slice(0, 12)),
    },
    {
      title: "Size",
      kind: "number",
      cell: (each) => (each.artifact_size_bytes ? bytes(each.artifact_size_bytes) : "–"),
    },
    {
      title: "Pool",
      cell: ({ pool }) => (pool?.size ? `${pool.ready} of ${pool.size} ready` : muted("none")),
    },
    { title: "Built", cell: (each) => when(each.built_at) },
    {
      title: "Actions",
      kind: "actions",
      cell: (each) => [
        button("New sandbox", () => createSandbox(each.reference), {
          kind: "quiet",
          of: `from ${each.reference}`,
        }),
        button("Remove", () => remove(each).then(refresh), {
          kind: "quiet danger",
          of: each.reference,
        }),
      ],
    },
  ]);
  const builds = new Table<Build>("Builds", (each) => each.id, [
    {
      title: "Build",
      kind: "wide",
      cell: (each) =>
        stacked(
          link(route`/templates/${each.id}`, each.tags.join(", ")),
          clipped(each.error?.message ?? each.image ?? "", 200),
        ),
    },
    { title: "State", cell: (each) => badge(each.state) },
    { title: "Took", kind: "number", cell: (each) => elapsed(each.started_at, each.completed_at) },
    { title: "Started", cell: (each) => when(each.created_at) },
  ]);

  const { status, refresh } = live(signal, {
    load: () =>
      Promise.all([
        list<Template>("/v1/templates", signal),
        list<Build>("/v1/template-builds", signal),
      ]),
    show([templates, history]) {
      const all = templates.flatMap((template) =>
        template.variants.map((variant) => ({ ...variant, template })),
      );
      releases.show(all, () =>
        empty("No templates", [
          "Build one, or run ",
          h("code", {}, "berth init"),
          " on the server.",
        ]),
      );
      builds.show(history, () =>
        empty("No builds yet", "Builds and imports are listed here with their logs."),
      );
    },
  });
  return [
    heading(
      "Templates",
      "The file systems that sandboxes start from.",
      button("Build a template", newTemplate, { kind: "primary" }),
    ),
    status,
    releases.element,
    h("h2", {}, "Builds"),
    builds.element,
  ];
};
