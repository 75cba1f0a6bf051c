// The organization's sandboxes, with their live state.
import { list, LIST_MAX } from "../api/client";
import type { Sandbox } from "../api/types";
import { type Page, place, remember } from "../page";
import { deleteSandbox, toggleButton } from "../sandbox/actions";
import { createSandbox } from "../sandbox/create";
import { nameOf, sandboxLink, sizeOf } from "../sandbox/names";
import { type Child, h, patch } from "../ui/dom";
import { clipped, shortId } from "../ui/format";
import { live } from "../ui/live";
import { Table } from "../ui/table";
import { badge, button, empty, heading, muted, searchBox, stacked, when } from "../ui/widgets";

const STATES = ["running", "paused", "suspended", "stopped", "failed"];
const TAGS_MAX = 3;

type Finder = (id: string) => Sandbox | undefined;

function pairsOf(sandbox: Sandbox): string[] {
  return Object.entries(sandbox.metadata).map(([key, value]) => `${key}=${String(value)}`);
}

/** A word with = is a pair of the metadata, exactly. Any other is looked for everywhere. */
function matches(sandbox: Sandbox, words: string[]): boolean {
  const pairs = pairsOf(sandbox);
  const text = [sandbox.name, sandbox.id, sandbox.template, ...pairs].join(" ").toLowerCase();
  return words.every((word) =>
    word.includes("=") ? pairs.includes(word) : text.includes(word.toLowerCase()),
  );
}

function tags(sandbox: Sandbox): Child {
  const pairs = pairsOf(sandbox);
  return [
    pairs
      .slice(0, TAGS_MAX)
      .map((pair) => h("span", { class: "tag", title: pair }, clipped(pair, 32))),
    pairs.length > TAGS_MAX && muted(`+${pairs.length - TAGS_MAX}`),
  ];
}

function origin({ id, name, parent_id }: Sandbox, find: Finder): string {
  if (!parent_id) return name ? shortId(id) : "";
  const parent = find(parent_id);
  return `fork of ${parent ? clipped(nameOf(parent), 40) : shortId(parent_id)}`;
}

function sandboxTable(find: Finder, refresh: () => void): Table<Sandbox> {
  return new Table<Sandbox>("Sandboxes", (each) => each.id, [
    {
      title: "Name",
      kind: "wide",
      cell: (each) => stacked(sandboxLink(each.id, clipped(nameOf(each), 80)), origin(each, find)),
    },
    { title: "State", cell: (each) => badge(each.state) },
    {
      title: "Template",
      cell: (each) => stacked(clipped(each.template ?? "–", 32), each.isolation.runtime),
    },
    { title: "Size", cell: sizeOf },
    { title: "Metadata", kind: "wide", cell: tags },
    { title: "Created", cell: (each) => when(each.created_at) },
    {
      title: "Actions",
      kind: "actions",
      cell: (each) => [
        toggleButton(each, refresh, true),
        button("Delete", () => deleteSandbox(each, refresh), {
          kind: "quiet danger",
          of: nameOf(each),
        }),
      ],
    },
  ]);
}

export const sandboxesPage: Page = ({ signal }) => {
  const search = searchBox("Search sandboxes", "Name, id, template or key=value", () =>
    filter(state),
  );
  const states = h("div", { class: "chips", role: "group", "aria-label": "State" });
  const note = h("p", { class: "muted" });
  const create = button("New sandbox", () => createSandbox(), { kind: "primary" });
  const words = () => search.value.split(/\s+/).filter(Boolean);
  let state = place().query.get("state") ?? "";
  let sandboxes: Sandbox[] | undefined;
  let isTooMany = false;

  const { status, refresh } = live(signal, {
    load: () => list<Sandbox>("/v1/sandboxes", signal, isTooMany ? serverFilters() : ""),
    show(loaded) {
      sandboxes = loaded;
      isTooMany ||= loaded.length === LIST_MAX;
      render();
    },
  });
  const table = sandboxTable((id) => sandboxes?.find((each) => each.id === id), refresh);

  /** Where not all can be loaded, the server narrows the list first. */
  function serverFilters(): string {
    const query = new URLSearchParams(state ? { state } : {});
    for (const word of words()) {
      const at = word.indexOf("=");
      if (at > 0) query.set(`metadata.${word.slice(0, at)}`, word.slice(at + 1));
    }
    return query.toString();
  }

  function filter(wanted: string): void {
    state = wanted;
    remember({ q: search.value, state });
    table.rewind();
    render();
  }

  function clearFilters(): void {
    search.value = "";
    filter("");
    search.focus();
  }

  function nothing(): Child {
    if (state || words().length)
      return empty(
        "No sandbox matches",
        "Try other words or another state.",
        button("Clear the filters", clearFilters),
      );
    return empty("No sandboxes yet", [
      "Choose New sandbox, or run ",
      h("code", {}, "berth create"),
      ".",
    ]);
  }

  function render(): void {
    if (!sandboxes) return;
    const wanted = words();
    const found = sandboxes.filter((each) => matches(each, wanted));
    const having = (name: string) => found.filter((each) => !name || each.state === name);
    const chip = (name: string) =>
      button(`${name || "all"} ${isTooMany ? "" : having(name).length}`, () => filter(name), {
        pressed: name === state,
      });

    patch(states, ["", ...STATES].map(chip));
    patch(
      note,
      sandboxes.length === LIST_MAX &&
        `These are the newest ${LIST_MAX}. Filter by state or key=value to reach others.`,
    );
    table.show(having(state), nothing);
  }

  search.value = place().query.get("q") ?? "";
  return [
    heading("Sandboxes", "All that your organization runs or keeps.", create),
    h("div", { class: "toolbar" }, search, states),
    status,
    table.element,
    note,
  ];
};
