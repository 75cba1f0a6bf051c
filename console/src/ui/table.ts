// A list of any length, shown a page at a time.
import { type Child, h, patch } from "./dom";
import { button, muted } from "./widgets";

const PAGE_ROWS = 50;

export interface Column<T> {
  title: string;
  cell: (item: T) => Child;
  /** A `wide` one wraps and takes the spare room. The title of `actions` is only read aloud. */
  kind?: "wide" | "number" | "actions";
}

export class Table<T> {
  readonly element = h("div", { class: "table" });
  #items: T[] = [];
  #whenEmpty: () => Child = () => null;
  #page = 0;

  constructor(
    private readonly label: string,
    private readonly keyOf: (item: T) => string,
    private readonly columns: Column<T>[],
  ) {}

  show(items: T[], whenEmpty: () => Child): void {
    this.#items = items;
    this.#whenEmpty = whenEmpty;
    this.#turnTo(this.#page);
  }

  /** Makes the next `show` start from the first page. */
  rewind(): void {
    this.#page = 0;
  }

  #turnTo(page: number): void {
    const total = this.#items.length;
    this.#page = Math.max(0, Math.min(page, Math.ceil(total / PAGE_ROWS) - 1));
    const first = this.#page * PAGE_ROWS;
    const shown = this.#items.slice(first, first + PAGE_ROWS);

    if (total === 0) patch(this.element, this.#whenEmpty());
    else
      patch(this.element, this.#grid(shown), total > PAGE_ROWS && this.#pager(first, shown.length));
  }

  #grid(items: T[]): HTMLElement {
    const titles = this.columns.map(({ title, kind }) =>
      h("th", { scope: "col", class: kind }, h("span", {}, title)),
    );
    const rows = items.map((item) => {
      const cells = this.columns.map(({ cell, kind }) => h("td", { class: kind }, cell(item)));
      return h("tr", { "data-key": this.keyOf(item) }, cells);
    });
    const head = h("thead", {}, h("tr", {}, titles));
    const grid = h("table", { "aria-label": this.label }, head, h("tbody", {}, rows));
    return h("div", { class: "scroller" }, grid);
  }

  #pager(first: number, count: number): HTMLElement {
    const total = this.#items.length;
    return h(
      "nav",
      { class: "pager", "aria-label": `Pages of ${this.label}` },
      muted(`${first + 1}–${first + count} of ${total}`),
      button("Previous", () => this.#turnTo(this.#page - 1), { disabled: first === 0 }),
      button("Next", () => this.#turnTo(this.#page + 1), { disabled: first + count === total }),
    );
  }
}
