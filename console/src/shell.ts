// The frame around every page, and the choice of the page.
import { send } from "./api/client";
import { endLogin } from "./api/login";
import type { Me } from "./api/types";
import { isAdmin, type Page, place, setTitle } from "./page";
import { auditPage } from "./pages/audit";
import { buildPage } from "./pages/build";
import { keysPage } from "./pages/keys";
import { changePassword } from "./pages/login";
import { nodesPage } from "./pages/nodes";
import { sandboxesPage } from "./pages/sandboxes";
import { snapshotsPage } from "./pages/snapshots";
import { templatesPage } from "./pages/templates";
import { usagePage } from "./pages/usage";
import { usersPage } from "./pages/users";
import { sandboxPage } from "./sandbox/page";
import { closeDialogs } from "./ui/dialog";
import { type Child, h, patch, replace, svg } from "./ui/dom";
import { successive } from "./ui/live";
import { themeChooser } from "./ui/theme";
import { button, empty, link, row, stacked } from "./ui/widgets";

interface Section {
  name: string;
  title: string;
  /** A path on a grid of 16 by 16. */
  icon: string;
  page: Page;
  /** For a URL with an id. */
  itemPage?: Page;
  /** Without it, the section is for everyone. */
  isFor?: (me: Me) => boolean;
}

const SECTIONS: Section[] = [
  {
    name: "sandboxes",
    title: "Sandboxes",
    icon: "M8 1.5 14 4.5v7l-6 3-6-3v-7zM2 4.5l6 3 6-3M8 7.5v7",
    page: sandboxesPage,
    itemPage: sandboxPage,
  },
  {
    name: "snapshots",
    title: "Snapshots",
    icon: "M2 2h4v3H2zM10 6.5h4v3h-4zM10 11.5h4v3h-4zM4 5v8h6M4 8h6",
    page: snapshotsPage,
  },
  {
    name: "templates",
    title: "Templates",
    icon: "m8 2 6 3-6 3-6-3zM2 8l6 3 6-3M2 11l6 3 6-3",
    page: templatesPage,
    itemPage: buildPage,
  },
  {
    name: "keys",
    title: "API keys",
    icon: "M8 11a3 3 0 1 1-6 0 3 3 0 0 1 6 0M7 9l6.5-6.5M11.5 4.5l2 2",
    page: keysPage,
  },
  { name: "usage", title: "Usage and quotas", icon: "M3 14V9M8 14V2M13 14V6", page: usagePage },
  {
    name: "users",
    title: "Users",
    icon: "M11 5a3 3 0 1 1-6 0 3 3 0 0 1 6 0M2.5 14.5a5.5 4 0 0 1 11 0",
    page: usersPage,
    isFor: isAdmin,
  },
  {
    name: "audit",
    title: "Audit log",
    icon: "M3 2h10v12H3zM6 5.5h4M6 8h4M6 10.5h2",
    page: auditPage,
    isFor: isAdmin,
  },
  {
    name: "nodes",
    title: "Nodes",
    icon: "M2 2.5h12v4.5H2zM2 9h12v4.5H2zM4.5 4.75h1M4.5 11.25h1",
    page: nodesPage,
    isFor: (me) => me.is_operator,
  },
];

function menuItem({ name, title, icon }: Section): Child {
  const picture = svg(
    "svg",
    { viewBox: "0 0 16 16", "aria-hidden": "true" },
    svg("path", { d: icon }),
  );
  return h(
    "a",
    { href: `#/${name}`, "aria-current": name === place().section && "page" },
    picture,
    title,
  );
}

async function logOut(): Promise<void> {
  const ending = send("DELETE", "/auth/v1/session");
  endLogin("left");
  await ending;
}

function account(me: Me): Child {
  return h(
    "div",
    { class: "account" },
    h("div", {}, stacked(me.user.email, `${me.org.name} · ${me.user.role}`)),
    themeChooser(),
    row(button("Password", changePassword), button("Log out", logOut)),
    h("a", { class: "small muted", href: "licenses.txt", target: "_blank" }, "Licences"),
  );
}

function noSuchPage(): Child {
  return empty("There is no such page", link("/sandboxes", "Go to the sandboxes"));
}

export function shell(me: Me, signal: AbortSignal): Child {
  const sections = SECTIONS.filter((section) => section.isFor?.(me) ?? true);
  const menu = h("nav", { "aria-label": "Sections" });
  const main = h("main", { tabindex: -1 });
  const nextVisit = successive(signal);
  let shown = "";

  function showPage(): void {
    const { section: name, id } = place();
    const section = sections.find((each) => each.name === name);
    const page = (id ? section?.itemPage : section?.page) ?? noSuchPage;

    closeDialogs();
    if (id && shown === `${name}/${id}`) return;
    shown = `${name}/${id}`;
    setTitle(section?.title ?? "Not found");
    patch(menu, sections.map(menuItem));
    replace(main, page({ me, signal: nextVisit() }, id));
    main.focus({ preventScroll: true });
    scrollTo(0, 0);
  }

  function searchOnSlash(event: KeyboardEvent): void {
    const search = main.querySelector<HTMLElement>("input[type=search]");
    const isTyping = document.activeElement?.closest("input, textarea, select, dialog");
    if (event.key !== "/" || isTyping || !search) return;
    event.preventDefault();
    search.focus();
  }

  addEventListener("hashchange", showPage, { signal });
  addEventListener("keydown", searchOnSlash, { signal });
  showPage();
  const skip = h(
    "div",
    { class: "skip" },
    button("Skip to the content", () => main.focus()),
  );
  const brand = h("div", { class: "brand" }, h("img", { src: "icon.svg", alt: "" }), "Berth");
  return h("div", { class: "shell" }, skip, h("aside", {}, brand, menu, account(me)), main);
}
