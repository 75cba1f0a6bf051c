// The organization's users, for its admins.
import { get, route, send } from "../api/client";
import type { User } from "../api/types";
import type { Page } from "../page";
import { ask, confirm } from "../ui/dialog";
import type { Child } from "../ui/dom";
import { input, select, type Values } from "../ui/form";
import { live } from "../ui/live";
import { Table } from "../ui/table";
import { button, heading, muted, when } from "../ui/widgets";

const USERS = "/auth/v1/users";

function profileFields(passwordHint: string, user?: User): Child {
  return [
    input("Display name", "name", { value: user?.display_name, placeholder: "Optional" }),
    select(
      "Role",
      "role",
      [
        ["member", "Member"],
        ["admin", "Admin"],
      ],
      user?.role,
    ),
    input("Password", "password", { type: "password", autocomplete: "new-password" }, passwordHint),
  ];
}

/** Only what differs from `shown`, so that another admin's change since then is not undone. */
function profileOf(values: Values, shown?: User): object {
  const changed = (name: string, old?: string) =>
    values.text(name) === old ? undefined : (values.text(name) ?? undefined);
  return {
    display_name: changed("name", shown?.display_name),
    role: changed("role", shown?.role),
    password: values.raw("password") || undefined,
  };
}

function add(): Promise<void> {
  const fields = [
    input("Email", "email", { required: true, inputmode: "email" }),
    profileFields("Without one, this user has API keys but no login."),
  ];
  return ask("Add a user", "Add", fields, async (values) => {
    await send("POST", USERS, { body: { email: values.text("email"), ...profileOf(values) } });
  });
}

function edit(user: User): Promise<void> {
  return ask(
    `Edit ${user.email}`,
    "Save",
    profileFields("Leave it empty to keep the present one.", user),
    async (values) => {
      await send("PATCH", USERS + route`/${user.id}`, { body: profileOf(values, user) });
    },
  );
}

function remove(user: User): Promise<void> {
  return confirm(
    `Remove ${user.email}?`,
    "Remove",
    "Their logins and API keys stop working at once.",
    async () => {
      await send("DELETE", USERS + route`/${user.id}`);
    },
  );
}

export const usersPage: Page = ({ me, signal }) => {
  const isMe = (user: User) => user.id === me.user.id;
  const table = new Table<User>("Users", (user) => user.id, [
    { title: "Email", kind: "wide", cell: (user) => [user.email, isMe(user) && muted(" (you)")] },
    { title: "Name", kind: "wide", cell: (user) => user.display_name },
    { title: "Role", cell: (user) => user.role },
    { title: "Added", cell: (user) => when(user.created_at) },
    {
      title: "Actions",
      kind: "actions",
      cell: (user) => [
        button("Edit", () => edit(user).then(refresh), { kind: "quiet", of: user.email }),
        button("Remove", () => remove(user).then(refresh), {
          kind: "quiet danger",
          of: user.email,
          disabled: isMe(user),
        }),
      ],
    },
  ]);
  const { status, refresh } = live(signal, {
    load: () => get<User[]>(USERS, signal),
    show: (users) => table.show(users, () => null),
    every: 10_000,
  });
  const about =
    "Everyone here shares the organization's sandboxes. Admins also manage its users and keys.";
  return [
    heading(
      "Users",
      about,
      button("Add a user", () => add().then(refresh), { kind: "primary" }),
    ),
    status,
    table.element,
  ];
};
