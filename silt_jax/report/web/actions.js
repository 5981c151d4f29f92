// Buttons and their keyboard shortcuts. A button lists its keys in `aria-keyshortcuts`, and a key clicks the button.
// Only a button of the class `repeats` responds to a held key, and one of the class `decides` ignores a double click.
import { createElement, getElement } from "./dom.js";
import { showError } from "./toasts.js";

const KEY_LABELS = { ArrowLeft: "←", ArrowRight: "→", Control: "Ctrl" };

const listButtons = () => [...document.querySelectorAll("button[aria-keyshortcuts]")];
const listKeys = (button) => button.getAttribute("aria-keyshortcuts").split(" ");

/** Takes a handler for each button ID. An error that one throws is shown. */
export function bindActions(handlers) {
  for (const [id, handler] of Object.entries(handlers)) {
    const button = getElement(id);
    button.addEventListener("click", async (event) => {
      if (button.getAttribute("aria-disabled") === "true") return;
      if (event.detail > 1 && button.classList.contains("decides")) return;
      try {
        await handler();
      } catch (error) {
        showError(error);
      }
    });
  }
}

/** Returns whether `event` is a shortcut, as opposed to input for the focused control or for a dialog. */
export function isShortcut(event) {
  const { target, key } = event;
  if (event.defaultPrevented || document.querySelector("dialog[open]") || target.matches("input[type=search]")) return false;
  return !(target.matches("input, select") && /^(Arrow|Page)/.test(key));
}

function formatKey(event) {
  const key = event.key.length === 1 ? event.key.toUpperCase() : event.key;
  const hasControl = (event.ctrlKey || event.metaKey) && !event.altKey; // Windows reports AltGr as Control+Alt.
  if (hasControl) return `Control+${event.shiftKey ? "Shift+" : ""}${key}`;
  return event.altKey && key.length > 1 ? `Alt+${key}` : key;
}

document.addEventListener("keydown", (event) => {
  // A browser clicks the focused button for each repetition of Enter.
  if (event.repeat && event.key === "Enter" && !event.target.classList.contains("repeats")) event.preventDefault();
  const button = isShortcut(event) && listButtons().find((each) => listKeys(each).includes(formatKey(event)));
  if (!button) return;
  event.preventDefault();
  if (!event.repeat || button.classList.contains("repeats")) button.click();
});

for (const button of listButtons()) {
  const keys = listKeys(button).map((key) => createElement("kbd", {}, key.replace(/\w+/g, (name) => KEY_LABELS[name] ?? name)));
  const label = createElement("dt", {}, button.getAttribute("aria-label"));
  getElement("shortcuts").append(createElement("div", {}, label, createElement("dd", {}, ...keys)));
}
bindActions({ help: () => getElement("help-dialog").showModal() });
