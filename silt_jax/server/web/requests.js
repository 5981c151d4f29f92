// Requests to the server. A failure becomes an Error with the server's message and its `status`.
import { getElement } from "../../report/web/dom.js";

const CONFLICT_STATUS = 409;

/** `body` is FormData, or a value to send as JSON. */
export async function sendRequest(method, url, body, signal) {
  const isJson = body !== undefined && !(body instanceof FormData);
  const content = isJson ? { body: JSON.stringify(body), headers: { "content-type": "application/json" } } : { body };
  const response = await fetch(url, { method, signal, ...content }).catch(() => {
    throw new Error("The server does not respond. Check that silt serve is running, and try again.");
  });
  if (response.ok) return response;
  const { error } = await response.json().catch(() => ({ error: `The server answered with status ${response.status}.` }));
  throw Object.assign(new Error(error), { status: response.status });
}

export async function requestJson(method, url, body, signal) {
  return (await sendRequest(method, url, body, signal)).json();
}

export function createForm(fields) {
  const form = new FormData();
  for (const [name, value] of Object.entries(fields)) form.append(name, value);
  return form;
}

/** Posts `options`. If files would be replaced, asks first, and sets `options.overwrite`. Resolves to null if declined. */
export async function postWithConfirmation(url, options) {
  try {
    return await requestJson("POST", url, options);
  } catch (error) {
    if (error.status !== CONFLICT_STATUS) throw error;
    const dialog = getElement("replace-dialog");
    getElement("replace-message").textContent = error.message;
    dialog.returnValue = "";
    dialog.showModal();
    await new Promise((resolve) => dialog.addEventListener("close", resolve, { once: true }));
    return dialog.returnValue ? requestJson("POST", url, Object.assign(options, { overwrite: true })) : null;
  }
}
