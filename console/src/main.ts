import "./styles/base.css";
import "./styles/layout.css";
import "./styles/parts.css";
import "./styles/figures.css";

import { get } from "./api/client";
import { loginEvents, loginToken } from "./api/login";
import type { Me } from "./api/types";
import { loginPage } from "./pages/login";
import { shell } from "./shell";
import { closeDialogs } from "./ui/dialog";
import { h, replace } from "./ui/dom";
import { live, successive } from "./ui/live";
import { applyTheme } from "./ui/theme";
import { toasts } from "./ui/toast";

const root = h("div");
const nextLogin = successive(new AbortController().signal);

function showLogin(notice?: string): void {
  nextLogin();
  closeDialogs();
  replace(toasts);
  replace(root, loginPage(notice));
  root.querySelector("input")?.focus();
}

function showConsole(): void {
  const signal = nextLogin();
  const { status } = live(signal, {
    load: () => get<Me>("/auth/v1/me", signal),
    show: (me) => replace(root, shell(me, signal)),
    until: () => true,
  });
  replace(root, h("main", { class: "alone" }, status));
}

applyTheme();
document.body.append(root, toasts);
loginEvents.addEventListener("begin", showConsole);
loginEvents.addEventListener("left", () => showLogin());
loginEvents.addEventListener("expired", () => showLogin("Your login has ended. Log in to go on."));
if (loginToken()) showConsole();
else showLogin();
