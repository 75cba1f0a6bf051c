// Modal dialogs. The browser keeps the focus inside, closes on Escape and gives the focus back.
import { type Child, h } from "./dom";
import { form, type Submit } from "./form";
import { toastFailure } from "./toast";
import { button } from "./widgets";

function open(title: string, content: (close: () => void) => Child, kind?: string): Promise<void> {
  const dialog = h("dialog", { "aria-label": title, class: kind });

  dialog.append(
    h(
      "div",
      {},
      h("h2", {}, title),
      content(() => dialog.close()),
    ),
  );
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      dialog.remove();
      resolve();
    };
  });
}

export function closeDialogs(): void {
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
}

export function inform(title: string, content: Child, kind?: "wide"): Promise<void> {
  return open(
    title,
    (close) => [content, h("div", { class: "buttons" }, button("Close", close))],
    kind,
  );
}

/** Stays open until `submit` has succeeded or the user gives up. */
export function ask(title: string, verb: string, fields: Child, submit: Submit, kind = "primary") {
  return open(title, (close) => {
    const buttons = [button("Cancel", close), h("button", { class: kind }, verb)];
    const element = form(fields, buttons, async (values) => {
      try {
        await submit(values);
        close();
      } catch (error) {
        // Closing the dialog does not call the request back, so its failure must still be told.
        if (element.isConnected) throw error;
        toastFailure(error);
      }
    });
    return element;
  });
}

/** For what cannot be undone. The focus starts on Cancel. */
export function confirm(
  title: string,
  verb: string,
  consequence: string,
  act: () => Promise<void>,
) {
  return ask(title, verb, h("p", {}, consequence), act, "danger");
}
