import { call, send } from "../api/client";
import { beginLogin } from "../api/login";
import { setTitle } from "../page";
import { ask } from "../ui/dialog";
import { type Child, h } from "../ui/dom";
import { form, input } from "../ui/form";
import { toast } from "../ui/toast";

function passwordField(label: string, name: string, age: "current" | "new"): Child {
  return input(label, name, { type: "password", required: true, autocomplete: `${age}-password` });
}

export function loginPage(notice?: string): Child {
  const fields = [
    input("Email", "email", { required: true, autocomplete: "username", inputmode: "email" }),
    passwordField("Password", "password", "current"),
  ];
  const login = form(fields, h("button", { class: "primary" }, "Log in"), async (values) => {
    const body = { email: values.text("email"), password: values.raw("password") };
    const reply = await call<{ token: string }>("POST", "/auth/v1/sessions", { body, token: null });
    beginLogin(reply.token);
  });

  setTitle("Log in");
  return h(
    "main",
    { class: "alone login" },
    h("h1", { class: "brand" }, h("img", { src: "icon.svg", alt: "" }), "Berth"),
    h("div", { class: "card" }, notice && h("p", { role: "status" }, notice), login),
    h("p", { class: "muted small" }, [
      "The first login is in ",
      h("code", {}, "credentials.json"),
      " in the state directory.",
    ]),
  );
}

export function changePassword(): Promise<void> {
  const fields = [
    passwordField("Current password", "current", "current"),
    passwordField("New password", "password", "new"),
    passwordField("New password again", "again", "new"),
  ];
  return ask("Change your password", "Change", fields, async (values) => {
    const password = values.raw("password");
    if (password !== values.raw("again")) throw new Error("the two new passwords differ");
    const body = { current_password: values.raw("current"), password };
    await send("PUT", "/auth/v1/password", { body });
    toast("Changed your password.");
  });
}
