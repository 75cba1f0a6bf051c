// API keys: a member's own, or for an admin all of the organization's.
import { call, get, route, send } from "../api/client";
import type { ApiKey, Me, User } from "../api/types";
import { isAdmin, type Page } from "../page";
import { ask, confirm, inform } from "../ui/dialog";
import { h } from "../ui/dom";
import { checkbox, input, select } from "../ui/form";
import { live } from "../ui/live";
import { Table } from "../ui/table";
import { badge, button, copyable, empty, heading, stacked, when } from "../ui/widgets";

const SURFACES: Record<string, string> = { native: "SPACE API", ecw: "E2B API" };
const LIFETIMES: [string, string][] = [
  ["7", "In 7 days"],
  ["30", "In 30 days"],
  ["90", "In 90 days"],
  ["365", "In a year"],
  ["", "Never"],
];

function stateOf(key: ApiKey): string {
  if (key.revoked_at) return "revoked";
  return key.expires_at && Date.parse(key.expires_at) <= Date.now() ? "expired" : "active";
}

function showSecret(secret: string): Promise<void> {
  return inform("Your new key", [
    h("p", {}, "Copy it now. The server keeps only its hash, and cannot show it again."),
    h("div", { class: "secret" }, copyable(secret, "key")),
  ]);
}

function newKey(me: Me, users: User[], refresh: () => void): Promise<void> {
  const surfaces = Object.entries(SURFACES).map(([name, title]) =>
    checkbox(title, "surface", true, name),
  );
  const fields = [
    input("Name", "name", { required: true, placeholder: "What will use it, such as ci" }),
    users.length > 1 &&
      select(
        "Acts as",
        "user",
        users.map((user) => [user.id, user.email]),
        me.user.id,
      ),
    select("Expires", "days", LIFETIMES, "90"),
    h("fieldset", {}, h("legend", {}, "Opens"), surfaces),
  ];
  return ask("New API key", "Create", fields, async (values) => {
    const days = values.number("days");
    const body = {
      name: values.text("name"),
      allowed_surfaces: values.all("surface"),
      user_id: values.text("user") ?? undefined,
      expires_at: days ? new Date(Date.now() + days * 86_400_000).toISOString() : undefined,
    };
    const { secret } = await call<{ secret: string }>("POST", "/auth/v1/api-keys", { body });
    refresh();
    // Once this dialog has closed, so that the focus returns to the page.
    setTimeout(() => void showSecret(secret));
  });
}

function revoke(key: ApiKey): Promise<void> {
  return confirm(
    `Revoke ${key.name}?`,
    "Revoke",
    "All that uses this key loses its access at once.",
    async () => {
      await send("DELETE", route`/auth/v1/api-keys/${key.id}`);
    },
  );
}

export const keysPage: Page = ({ me, signal }) => {
  let users = [me.user];
  const owner = (key: ApiKey) => users.find((user) => user.id === key.user_id)?.email;
  const table = new Table<ApiKey>("API keys", (key) => key.id, [
    { title: "Name", kind: "wide", cell: (key) => stacked(key.name, owner(key)) },
    { title: "State", cell: (key) => badge(stateOf(key)) },
    {
      title: "Opens",
      cell: (key) => key.allowed_surfaces.map((name) => SURFACES[name] ?? name).join(", "),
    },
    { title: "Created", cell: (key) => when(key.created_at) },
    { title: "Last used", cell: (key) => when(key.last_used_at, "never") },
    { title: "Expires", cell: (key) => when(key.expires_at, "never") },
    {
      title: "Actions",
      kind: "actions",
      cell: (key) =>
        !key.revoked_at &&
        button("Revoke", () => revoke(key).then(refresh), { kind: "quiet danger", of: key.name }),
    },
  ]);
  const { status, refresh } = live(signal, {
    load: () =>
      Promise.all([
        get<ApiKey[]>("/auth/v1/api-keys", signal),
        isAdmin(me) ? get<User[]>("/auth/v1/users", signal) : users,
      ]),
    show([keys, everyone]) {
      users = everyone;
      table.show(keys.toReversed(), () =>
        empty("No API keys", "A program needs one to use your sandboxes."),
      );
    },
    every: 10_000,
  });
  const about = isAdmin(me)
    ? "The keys of everyone in your organization."
    : "The keys that act as you.";
  return [
    heading(
      "API keys",
      about,
      button("New key", () => newKey(me, users, refresh), { kind: "primary" }),
    ),
    status,
    table.element,
  ];
};
