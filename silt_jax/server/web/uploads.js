// Opens the images that are dropped, pasted or picked.
import { bindActions } from "../../report/web/actions.js";
import { getElement } from "../../report/web/dom.js";
import { showError, showWhilePending } from "../../report/web/toasts.js";
import { createForm, requestJson } from "./requests.js";

/** Calls `onUpload(entry, isFirst)` for each image that the server accepts. */
export function bindUploads(maxBytes, onUpload) {
  const input = getElement("files"), { classList } = document.body;

  async function uploadFiles(files) {
    const messages = [];
    let isFirst = true;
    for (const file of files) {
      try {
        if (file.size > maxBytes) throw new Error(`${file.name}: is over the limit of ${maxBytes >> 20} MiB. Use silt remove for it.`);
        const request = requestJson("POST", "api/editor/images", createForm({ image: file }));
        onUpload(await showWhilePending(`Opening ${file.name}…`, request), isFirst);
        isFirst = false;
      } catch (error) {
        messages.push(error.message);
        showError(messages.join("\n"));
      }
    }
  }

  bindActions({ open: () => input.click(), choose: () => input.click() });
  input.onchange = () => {
    uploadFiles([...input.files]);
    input.value = "";
  };
  addEventListener("paste", (event) => uploadFiles([...event.clipboardData.files]));
  addEventListener("dragover", (event) => {
    event.preventDefault();
    classList.toggle("is-dragging", event.dataTransfer.types.includes("Files"));
  });
  addEventListener("dragleave", (event) => event.relatedTarget || classList.remove("is-dragging"));
  addEventListener("drop", (event) => {
    event.preventDefault();
    classList.remove("is-dragging");
    if (event.dataTransfer.files.length) uploadFiles([...event.dataTransfer.files]);
    else showError("Only files can be opened. Save the image first, or copy and paste it.");
  });
}
