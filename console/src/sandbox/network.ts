// What a sandbox may reach, and what it has tried to.
import { get, list } from "../api/client";
import type { Destination, NetworkEvent, PolicyLayer } from "../api/types";
import { type Child, h, patch } from "../ui/dom";
import { live } from "../ui/live";
import { Table } from "../ui/table";
import { badge, card, empty, facts, muted, searchBox, when } from "../ui/widgets";
import { spellDestination } from "./names";
import type { Tab } from "./tab";

const RULES_MAX = 40;

function rules(word: string, destinations: Destination[]): Child {
  const shown = destinations
    .slice(0, RULES_MAX)
    .map((each) => h("span", { class: "tag" }, spellDestination(each)));
  const more = destinations.length - shown.length;
  return shown.length > 0 && h("div", {}, `${word} `, shown, more > 0 && muted(`and ${more} more`));
}

function describe({ source, allow, deny, default_action }: PolicyLayer): [string, Child] {
  const rest = allow.length || deny.length ? "all else" : "everything";
  const fallback = `${default_action === "allow" ? "Allows" : "Denies"} ${rest}.`;
  return [source, [rules("Denies", deny), rules("Allows", allow), fallback]];
}

function target({ host, port }: NetworkEvent): string {
  return port ? `${host ?? ""}:${port}` : (host ?? "–");
}

export const networkTab: Tab = ({ path, signal }) => {
  const policy = h("div");
  const search = searchBox("Search events", "Host, verdict or protocol", render);
  const table = new Table<NetworkEvent>("Network events", (each) => String(each.position), [
    { title: "Verdict", cell: (each) => badge(each.verdict) },
    { title: "Destination", kind: "wide", cell: (each) => h("code", {}, target(each)) },
    { title: "Protocol", cell: (each) => each.protocol ?? "–" },
    { title: "Why", kind: "wide", cell: (each) => each.hint ?? each.rule },
    { title: "Times", kind: "number", cell: (each) => String(each.count) },
    { title: "Last", cell: (each) => when(each.last_time) },
  ]);
  let events: NetworkEvent[] = [];

  function render(): void {
    const wanted = search.value.trim().toLowerCase();
    const found = events.filter((each) =>
      [target(each), each.verdict, each.protocol].join(" ").includes(wanted),
    );
    table.show(found, () =>
      events.length
        ? empty("No event matches", "Try other words.")
        : empty(
            "No network events",
            "Each name and address that this sandbox tries appears here, allowed or not.",
          ),
    );
  }

  const { status } = live(signal, {
    load: () =>
      Promise.all([
        get<{ effective: { layers: PolicyLayer[] } }>(`${path}/network-policy`, signal),
        list<NetworkEvent>(`${path}/network-events`, signal),
      ]),
    show([{ effective }, oldestFirst]) {
      patch(policy, card("Egress policy", facts(effective.layers.map(describe))));
      events = oldestFirst.toReversed();
      render();
    },
  });
  return [status, policy, h("div", { class: "toolbar" }, search), table.element];
};
