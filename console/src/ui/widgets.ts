// The small parts that pages are made of.
import { type Child, h } from "./dom";
import { absolute, relative } from "./format";
import { toast, toastFailure } from "./toast";

interface ButtonOptions {
  kind?: "primary" | "danger" | "quiet" | "quiet danger" | "link";
  /** What it acts on, where a list has many buttons with the same text. */
  of?: string;
  disabled?: boolean;
  pressed?: boolean;
}

/** A failure of `act` is shown to the user. */
export function button(text: string, act: () => unknown, options: ButtonOptions = {}): HTMLElement {
  const { kind, of, disabled, pressed } = options;
  const element = h(
    "button",
    {
      type: "button",
      class: kind,
      "aria-label": of && `${text} ${of}`,
      "aria-pressed": pressed?.toString(),
      // Unlike `disabled`, this does not drop the focus when the state changes under the user.
      "aria-disabled": disabled && "true",
    },
    text,
  );
  element.onclick = async () => {
    try {
      if (!disabled) await act();
    } catch (error) {
      toastFailure(error);
    }
  };
  return element;
}

export function link(path: string, ...children: Child[]): HTMLElement {
  return h("a", { href: `#${path}` }, children);
}

const TONES = {
  good: /^(running|succeeded|allowed|ok|active|ready|exit 0)$/,
  bad: /^(failed|denied|down|lost|exit \d+)$/,
  resting: /^(paused|suspended|cordoned|drained)$/,
  busy: /ing$|^queued$/,
};

export function badge(state: string): HTMLElement {
  const tone = Object.entries(TONES).find(([, states]) => states.test(state))?.[0] ?? "plain";
  return h("span", { class: `badge ${tone}` }, state);
}

export function when(time: string | null, otherwise = "–"): Child {
  return time
    ? h("time", { datetime: time, title: absolute(time) }, relative(time))
    : muted(otherwise);
}

export function muted(...children: Child[]): HTMLElement {
  return h("span", { class: "muted" }, children);
}

/** A line with a fainter one beneath it. */
export function stacked(first: Child, second: Child): Child {
  return [h("div", {}, first), second && h("div", { class: "muted small" }, second)];
}

export function row(...children: Child[]): HTMLElement {
  return h("div", { class: "row" }, children);
}

export function heading(title: Child, about: Child, ...actions: Child[]): HTMLElement {
  const words = h("div", {}, h("h1", {}, title), h("div", { class: "muted" }, about));
  return h("header", { class: "heading" }, words, row(actions));
}

export function card(title: Child, ...children: Child[]): HTMLElement {
  return h("section", { class: "card" }, h("h2", {}, title), children);
}

export function empty(title: string, advice: Child, ...actions: Child[]): HTMLElement {
  return h("div", { class: "empty" }, h("strong", {}, title), h("p", {}, advice), actions);
}

export function alert(...children: Child[]): HTMLElement {
  return h("div", { class: "alert", role: "alert" }, children);
}

export function facts(pairs: [string, Child][]): HTMLElement {
  return h(
    "dl",
    {},
    pairs.map(([name, value]) => [h("dt", {}, name), h("dd", {}, value)]),
  );
}

/** Text that scrolls, also by keyboard. */
export function textPane(label: string, text = ""): HTMLElement {
  return h("pre", { class: "pane", tabindex: 0, role: "region", "aria-label": label }, text);
}

/** Keeps a pane at its end across a change, unless the user has scrolled away from there. */
export function following(pane: HTMLElement, change: () => void): void {
  const wasAtEnd = pane.scrollHeight - pane.scrollTop - pane.clientHeight < 8;
  change();
  if (wasAtEnd) pane.scrollTop = pane.scrollHeight;
}

export function searchBox(label: string, placeholder: string, onChange: () => void) {
  const input = h("input", {
    type: "search",
    "aria-label": label,
    placeholder,
    spellcheck: "false",
  });
  input.oninput = onChange;
  return input;
}

export function copyable(text: string, what: string): Child {
  const copy = async () => {
    await navigator.clipboard.writeText(text);
    toast(`Copied the ${what}.`);
  };
  // Over plain HTTP there is no clipboard, and a click selects the text instead.
  return [
    h("code", { class: "copyable" }, text),
    isSecureContext && button("Copy", copy, { kind: "quiet", of: what }),
  ];
}
