// Labelled fields, and forms that show why they were refused.
import { type Child, h, replace } from "./dom";
import { sentence } from "./format";
import { alert } from "./widgets";

type Attributes = Parameters<typeof h>[1];

let fieldCount = 0;

function labelled(label: string, control: HTMLElement, hint?: string): HTMLElement {
  const id = (control.id = `field-${++fieldCount}`);
  if (hint) control.setAttribute("aria-describedby", `${id}-hint`);
  return h(
    "div",
    { class: "field" },
    h("label", { for: id }, label),
    control,
    hint && h("small", { id: `${id}-hint` }, hint),
  );
}

export function input(label: string, name: string, attributes?: Attributes, hint?: string): Child {
  const control = h("input", { name, autocomplete: "off", spellcheck: "false", ...attributes });
  return labelled(label, control, hint);
}

export function textArea(
  label: string,
  name: string,
  attributes?: Attributes,
  hint?: string,
): Child {
  return labelled(
    label,
    h("textarea", { name, rows: 2, spellcheck: "false", ...attributes }),
    hint,
  );
}

/** Each choice is its value and its text. */
export function options(choices: [string, string][], chosen?: string): Child {
  return choices.map(([value, text]) => h("option", { value, selected: value === chosen }, text));
}

export function select(
  label: string,
  name: string,
  choices: [string, string][],
  chosen?: string,
): Child {
  return labelled(label, h("select", { name }, options(choices, chosen)));
}

export function checkbox(label: string, name: string, checked: boolean, value = "on"): HTMLElement {
  return h(
    "label",
    { class: "check" },
    h("input", { type: "checkbox", name, value, checked }),
    label,
  );
}

export function sideBySide(...fields: Child[]): Child {
  return h("div", { class: "fields" }, fields);
}

export class Values {
  constructor(private readonly data: FormData) {}

  /** As it was typed. */
  raw(name: string): string {
    return this.all(name)[0] ?? "";
  }

  /** Trimmed, or null if it is empty, which the API takes as left out. */
  text(name: string): string | null {
    return this.raw(name).trim() || null;
  }

  number(name: string): number | null {
    const text = this.text(name);
    return text === null ? null : Number(text);
  }

  has(name: string): boolean {
    return this.data.has(name);
  }

  all(name: string): string[] {
    return this.data.getAll(name).filter((value) => typeof value === "string");
  }
}

export type Submit = (values: Values) => Promise<void>;

/** While `submit` runs, the form takes no second one. If it fails, what was typed stays. */
export function form(fields: Child, buttons: Child, submit: Submit): HTMLFormElement {
  const problem = h("div", { class: "status" });
  const element = h("form", {}, fields, problem, h("div", { class: "buttons" }, buttons));

  element.onsubmit = async (event) => {
    event.preventDefault();
    if (element.ariaBusy) return;
    element.ariaBusy = "true";
    replace(problem);
    try {
      await submit(new Values(new FormData(element)));
    } catch (error) {
      replace(problem, alert(sentence(error)));
    } finally {
      element.ariaBusy = null;
    }
  };
  return element;
}
