// Light or dark: the system's choice, unless the user has made one.
import { h } from "./dom";
import { options } from "./form";

const KEY = "berth.theme.v1";

export function applyTheme(): void {
  document.documentElement.dataset.theme = localStorage.getItem(KEY) ?? "system";
}

export function themeChooser(): HTMLElement {
  const themes: [string, string][] = [
    ["system", "System theme"],
    ["light", "Light theme"],
    ["dark", "Dark theme"],
  ];
  const chooser = h(
    "select",
    { "aria-label": "Theme" },
    options(themes, localStorage.getItem(KEY) ?? ""),
  );

  chooser.onchange = () => {
    localStorage.setItem(KEY, chooser.value);
    applyTheme();
  };
  return chooser;
}
