// What a sandbox is, and what it uses. None of it counts as access.
import { ApiError, get } from "../api/client";
import type { Exposure, Sandbox, Stats } from "../api/types";
import { type Child, h, patch } from "../ui/dom";
import { absolute, bytes, duration, mebibytes, MIB, shortId } from "../ui/format";
import { live } from "../ui/live";
import { plot, PLOT_SPAN_MS, type Point } from "../ui/plot";
import { card, facts, muted, when } from "../ui/widgets";
import { sandboxLink, sizeOf } from "./names";
import type { Tab, TabVisit } from "./tab";

const ACCELERATORS: Record<string, string> = { kvm: "on KVM", tcg: "emulated" };

function details(sandbox: Sandbox): Child {
  const { runtime, accelerator } = sandbox.isolation;
  const { idle_action: action, idle_timeout: timeout, parent_id: parent } = sandbox;
  const pairs: [string, Child][] = [
    ["Template", sandbox.template ?? "–"],
    ["Runtime", [runtime ?? "–", ACCELERATORS[accelerator ?? ""]].filter(Boolean).join(", ")],
    ["Size", `${sizeOf(sandbox)} · ${mebibytes(sandbox.effective_resources.disk_mib)} disk`],
    ["Created", absolute(sandbox.created_at)],
  ];
  if (sandbox.node) pairs.push(["Node", sandbox.node]);
  if (sandbox.node && ["suspended", "stopped"].includes(sandbox.state))
    pairs.push(["Durable", when(sandbox.durable_at, "Not yet: only one node's disk has it")]);
  if (action && timeout)
    pairs.push(["When idle", `${action} after ${duration(parseFloat(timeout))}`]);
  if (sandbox.expires_at) pairs.push(["Next idle step", when(sandbox.expires_at)]);
  if (parent) pairs.push(["Forked from", sandboxLink(parent, shortId(parent))]);
  return card("Details", facts(pairs));
}

function metadata(sandbox: Sandbox): Child {
  const pairs = Object.entries(sandbox.metadata).map(([key, value]): [string, Child] => [
    key,
    String(value),
  ]);
  return card("Metadata", pairs.length ? facts(pairs) : muted("This sandbox has none."));
}

function plots({ path, signal, sandbox }: TabVisit): Child {
  const cards = h("div", { class: "cards" });
  let samples: (Stats & { time: number })[] = [];

  async function sample(): Promise<Stats | null> {
    if (!["running", "paused"].includes(sandbox().state)) return null;
    return get<Stats>(`${path}/stats`, signal).catch((error: unknown) => {
      // It has lost its machine since its state was read.
      if (error instanceof ApiError && [404, 409].includes(error.status)) return null;
      throw error;
    });
  }

  function show(stats: Stats | null): void {
    const time = Date.now();
    samples = samples.filter((each) => time - each.time < PLOT_SPAN_MS);
    if (stats) samples.push({ ...stats, time });

    const memory = samples.map((each) => ({ time: each.time, value: each.memory_current }));
    const cpu = samples.flatMap((each, index): Point[] => {
      const before = samples[index - 1];
      // The count starts again with each new machine.
      if (!before || each.cpu_usage_usec < before.cpu_usage_usec || each.time <= before.time)
        return [];
      const busyMs = (each.cpu_usage_usec - before.cpu_usage_usec) / 1000;
      return [{ time: each.time, value: (100 * busyMs) / (each.time - before.time) }];
    });
    patch(
      cards,
      h(
        "section",
        { class: "card" },
        plot("CPU (100% is one core)", cpu, 100, (percent) => `${Math.round(percent)}%`),
      ),
      h("section", { class: "card" }, plot("Memory on the host", memory, 16 * MIB, bytes)),
    );
  }

  return [live(signal, { load: sample, show, every: 1000 }).status, cards];
}

function openPorts({ path, signal }: TabVisit): Child {
  const place = h("div", { class: "status" });
  const describe = ({ port, url, visibility }: Exposure): [string, Child] => [
    `${port}, ${visibility}`,
    url && /^https?:/.test(url)
      ? h("a", { href: url, target: "_blank", rel: "noopener" }, url)
      : "No host name",
  ];
  live(signal, {
    load: () => get<{ exposures: Exposure[] }>(`${path}/ports`, signal),
    show({ exposures }) {
      const open = exposures.filter((each) => each.desired_state === "open");
      patch(place, open.length > 0 && card("Open ports", facts(open.map(describe))));
    },
    every: 10_000,
  });
  return place;
}

export const overviewTab: Tab = (visit) => {
  const cards = h("div", { class: "cards" });
  visit.watch((sandbox) => patch(cards, details(sandbox), metadata(sandbox)));
  return [plots(visit), cards, openPorts(visit)];
};
