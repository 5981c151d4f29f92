// Saves the editor's results, to the server's output directory `out`, or as downloads if that is null.
import { getElement, startDownload } from "../../report/web/dom.js";
import { showError, showMessage, showWhilePending } from "../../report/web/toasts.js";
import { postWithConfirmation, requestJson } from "./requests.js";

async function writeResult(entry, options) {
  await entry.history?.flush();
  return postWithConfirmation(`api/editor/images/${entry.key}/save`, options);
}

export async function saveImage(entry, out) {
  const result = await showWhilePending(`Saving ${entry.name}…`, writeResult(entry, { format: getElement("format").value }));
  if (!result) return showMessage("Nothing was saved.");
  result.downloads.forEach((url) => startDownload(url));
  showMessage(`Saved ${result.names.join(" and ")}${out ? ` in ${out}` : ""}.`);
}

/** An image that fails does not stop the others. Closing the dialog stops after the current one. */
export async function saveAllImages(entries, out) {
  const dialog = getElement("progress-dialog"), options = { format: getElement("format").value }, keys = [], messages = [];
  dialog.showModal();
  for (const [index, entry] of entries.entries()) {
    if (!dialog.open) break;
    getElement("progress-message").textContent = `${index + 1} of ${entries.length}: ${entry.name}`;
    Object.assign(getElement("progress"), { max: entries.length, value: index });
    try {
      if (!(await writeResult(entry, options))) break;
      keys.push(entry.key);
    } catch (error) {
      messages.push(error.message);
    }
  }
  dialog.close();
  if (messages.length) showError([...new Set(messages)].join("\n"));
  if (keys.length && !out) (await requestJson("POST", "api/editor/archive", { keys })).downloads.forEach((url) => startDownload(url));
  showMessage(`Saved ${keys.length} of ${entries.length} images${out ? ` in ${out}` : ""}.`);
}
