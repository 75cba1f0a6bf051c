// xterm.js writes <style> elements and style attributes, which the content security policy forbids.
// The policy allows the same through the CSS object model, so both are led there.

/** Stands in for a <style> element. */
class AdoptedStyle extends HTMLElement {
  readonly #sheet = new CSSStyleSheet();

  override get textContent(): string {
    return [...this.#sheet.cssRules].map((rule) => rule.cssText).join("\n");
  }

  override set textContent(rules: string | null) {
    this.#sheet.replaceSync(rules ?? "");
  }

  connectedCallback(): void {
    document.adoptedStyleSheets = [...document.adoptedStyleSheets, this.#sheet];
  }

  disconnectedCallback(): void {
    document.adoptedStyleSheets = document.adoptedStyleSheets.filter(
      (each) => each !== this.#sheet,
    );
  }
}

export function routeStylesThroughCssom(): void {
  if (customElements.get("adopted-style")) return;
  customElements.define("adopted-style", AdoptedStyle);

  // Its option documentOverride does not reach the scroll bar's style, so the real one is changed.
  const create: (tag: string) => HTMLElement = document.createElement.bind(document);
  Object.assign(document, {
    createElement: (tag: string) => create(tag === "style" ? "adopted-style" : tag),
  });

  // Cells in 24-bit colour.
  HTMLSpanElement.prototype.setAttribute = function (name, value) {
    if (name === "style") this.style.cssText = value;
    else Element.prototype.setAttribute.call(this, name, value);
  };
}
