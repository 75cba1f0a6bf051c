// What is in use against each quota. The operator also sets quotas here, for anyone.
import { get, route, send } from "../api/client";
import type { Account, Me, Metered, Organization, Quota, User } from "../api/types";
import type { Page } from "../page";
import { ask } from "../ui/dialog";
import { type Child, h, patch, replace } from "../ui/dom";
import { input, options, sideBySide } from "../ui/form";
import { bytes, mebibytes, MIB } from "../ui/format";
import { live, successive } from "../ui/live";
import { button, card, facts, heading, muted } from "../ui/widgets";

const ADMIN = "/admin/api/v1";
const METERS: [Metered, string, (amount: number) => string][] = [
  ["sandboxes", "Sandboxes", String],
  ["vcpus", "vCPUs", String],
  ["memory_mib", "Memory", mebibytes],
  ["stored_bytes", "Storage", bytes],
];

function meters({ used, quota }: Account): Child {
  return METERS.map(([name, title, spell]) => {
    const max = quota[name];
    const amount = [spell(used[name]), muted(max === null ? " · no limit" : ` of ${spell(max)}`)];
    const fullness = max === null ? 0 : used[name] >= max ? 1 : used[name] / max;
    const bar = h("meter", {
      value: fullness,
      low: 0.75,
      high: 0.95,
      optimum: 0,
      "aria-label": title,
    });
    return h(
      "div",
      { class: "gauge" },
      h("span", {}, title),
      h("span", {}, amount),
      max !== null && bar,
    );
  });
}

function accountCard(title: string, account: Account, action?: Child): Child {
  const { quota, totals } = account;
  const hours = (seconds: number) =>
    (seconds / 3600).toLocaleString("en", { maximumFractionDigits: 2 });
  return card(
    [h("span", {}, title), action],
    meters(account),
    facts([
      ["Requests a second", quota.requests_per_second?.toString() ?? "No limit"],
      ["Share of CPU and disk", String(quota.share ?? 100)],
      ["Sandboxes ever created", totals.sandboxes_created.toLocaleString("en")],
      ["vCPU hours", hours(totals.vcpu_seconds)],
      ["GiB hours of memory", hours(totals.memory_mib_seconds / 1024)],
    ]),
  );
}

function editQuota(owner: string, path: string, quota: Quota): Promise<void> {
  const limit = (label: string, name: string, value: number | null, more = {}) =>
    input(label, name, { type: "number", min: 0, value, placeholder: "No limit", ...more });
  const storedMib = quota.stored_bytes === null ? null : quota.stored_bytes / MIB;
  const fields = [
    sideBySide(
      limit("Sandboxes", "sandboxes", quota.sandboxes),
      limit("vCPUs", "vcpus", quota.vcpus),
    ),
    sideBySide(
      limit("Memory (MiB)", "memory", quota.memory_mib),
      limit("Storage (MiB)", "stored", storedMib, { step: "any" }),
    ),
    sideBySide(
      limit("Requests a second", "rate", quota.requests_per_second, { min: 1 }),
      limit("Share (1 to 1000)", "share", quota.share, { min: 1, max: 1000, placeholder: "100" }),
    ),
  ];
  return ask(`Quota of ${owner}`, "Save", fields, async (values) => {
    const stored = values.number("stored");
    const body: Quota = {
      sandboxes: values.number("sandboxes"),
      vcpus: values.number("vcpus"),
      memory_mib: values.number("memory"),
      stored_bytes: stored === null ? null : Math.round(stored * MIB),
      requests_per_second: values.number("rate"),
      share: values.number("share"),
    };
    await send("PUT", `${path}/quota`, { body });
  });
}

function ownAccounts(me: Me, signal: AbortSignal): Child {
  const cards = h("div", { class: "cards" });
  const { status } = live(signal, {
    load: () => get<{ org: Account; user: Account }>("/v1/usage", signal),
    show: ({ org, user }) =>
      patch(cards, accountCard(me.org.name, org), accountCard(me.user.email, user)),
    every: 5000,
  });
  return [status, cards];
}

/** A menu of owners above the account of the one that is chosen. */
function chooser(label: string, signal: AbortSignal, kind: "orgs" | "users") {
  const menu = h("select", { "aria-label": label });
  const place = h("div");
  const nextChoice = successive(signal);

  function show(): void {
    const choice = nextChoice();
    const owner = menu.selectedOptions[0]?.text ?? "";
    const path = ADMIN + route`/${kind}/${menu.value}`;
    const shown = h("div");
    const { status, refresh } = live(choice, {
      load: () => get<Account>(`${path}/usage`, choice),
      show(account) {
        const edit = button(
          "Edit quota",
          () => editQuota(owner, path, account.quota).then(refresh),
          { of: `of ${owner}` },
        );
        patch(shown, accountCard(owner, account, edit));
      },
      every: 5000,
    });
    replace(place, status, shown);
  }

  menu.addEventListener("change", show);
  return {
    menu,
    element: h(
      "div",
      { class: "panel" },
      h("label", { class: "field" }, h("span", {}, label), menu),
      place,
    ),
    offer(owners: [string, string][], chosen: string): void {
      replace(menu, options(owners, chosen));
      if (owners.length) show();
      else replace(place, muted("There is none."));
    },
  };
}

function anyAccount(me: Me, signal: AbortSignal): Child {
  const orgs = chooser("Organization", signal, "orgs");
  const users = chooser("User", signal, "users");
  const orgList = live(signal, {
    load: () => get<Organization[]>(`${ADMIN}/orgs`, signal),
    show: (all) =>
      orgs.offer(
        all.map((org) => [org.id, org.name]),
        me.org.id,
      ),
    until: () => true,
  });
  const userList = live(signal, {
    load: () => get<User[]>(ADMIN + route`/orgs/${orgs.menu.value || me.org.id}/users`, signal),
    show: (all) =>
      users.offer(
        all.map((user) => [user.id, user.email]),
        me.user.id,
      ),
    until: () => true,
  });

  orgs.menu.addEventListener("change", userList.refresh);
  return [
    orgList.status,
    userList.status,
    h("div", { class: "cards" }, orgs.element, users.element),
  ];
}

export const usagePage: Page = ({ me, signal }) => [
  heading("Usage and quotas", "A request has to fit both the organization's quota and its user's."),
  me.is_operator ? anyAccount(me, signal) : ownAccounts(me, signal),
];
