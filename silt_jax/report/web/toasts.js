// Short messages at the top of the page.
import { createElement, getElement } from "./dom.js";

const DURATION_MS = 4000;
const ERROR_DURATION_MS = 15000;
const PENDING_DURATION_MS = 600000;

function showToast(text, className, durationMs) {
  const toast = createElement("p", { className, onclick: () => toast.remove() }, text);
  // A message replaces the previous one of its kind.
  [...getElement("toasts").children].find((each) => each.className === className)?.remove();
  getElement("toasts").append(toast);
  setTimeout(() => toast.remove(), durationMs);
  return toast;
}

export function showMessage(text) {
  showToast(text, "toast", DURATION_MS);
}

/** Shows `text` until `promise` settles, and returns its outcome. */
export function showWhilePending(text, promise) {
  const toast = showToast(text, "toast", PENDING_DURATION_MS);
  return promise.finally(() => toast.remove());
}

export function showError(error) {
  showToast(error.message ?? error, "toast error", ERROR_DURATION_MS);
}
