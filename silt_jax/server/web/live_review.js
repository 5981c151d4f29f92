// The entry point of the server's review. Decisions and corrections are saved at once, and others' are polled for.
import { bindActions } from "../../report/web/actions.js";
import { CORRECTED, parseDecisions } from "../../report/web/decisions.js";
import { getElement, readEmbeddedJson, setEnabled, startDownload } from "../../report/web/dom.js";
import { Review } from "../../report/web/review.js";
import { showError, showMessage } from "../../report/web/toasts.js";
import { createForm, postWithConfirmation, requestJson, sendRequest } from "./requests.js";
import { bindTools } from "./tools.js";

const POLL_INTERVAL_MS = 2000;

function getUrl(row, resource, version, box) {
  const parameters = [...(version === undefined ? [] : [["version", version]]), ...(box ?? []).map((value) => ["box", value])];
  return `api/review/images/${row.key}/${resource}?${new URLSearchParams(parameters)}`;
}

async function putDecision(url, body) {
  const { decision, editedPaths } = await requestJson("PUT", url, body);
  if (editedPaths.length) showError(`${editedPaths[0]} was edited in another program, so it is kept. Delete it, and decide again, to replace it.`);
  return decision;
}

const backend = {
  fetchView: (row, version, box, signal) => requestJson("GET", getUrl(row, "view", version, box), undefined, signal),
  fetchThumbnail: (row, version, signal) => requestJson("GET", getUrl(row, "thumbnail", version), undefined, signal),
  saveDecision: (row, version) => putDecision(getUrl(row, "decision"), { version }),
};
const review = new Review(backend, readEmbeddedJson("run"), parseDecisions(readEmbeddedJson("decisions")));

const fetchMask = async (row, version) => (await sendRequest("GET", getUrl(row, "mask", version))).blob();

async function saveCorrection(row, base, strokes) {
  const form = createForm({ base: new File([base], "mask.png"), strokes: JSON.stringify(strokes) });
  review.mergeDecisions([[row.id, await putDecision(getUrl(row, "correction"), form)]]);
}

/** Applies `stroke` to the mask that is on screen when the strokes before it have been saved. */
async function correctMask(stroke) {
  const { row } = review;
  await review.commitChange(row, async () => {
    const previous = review.decisions.get(row.id), isOpen = row === review.row;
    const base = await fetchMask(row, !isOpen ? review.getDefaultVersion(row) : review.mode === "original" ? 0 : review.version);
    const previousCorrection = previous.correction === null ? null : await fetchMask(row, CORRECTED);
    if (review.mode !== "change") review.setMode("tuned");
    return {
      apply: () => saveCorrection(row, base, [stroke]),
      revert: async () => {
        if (previousCorrection) await saveCorrection(row, previousCorrection, []);
        await review.saveDecision(row, previous.version);
      },
    };
  });
  // A stroke that failed, or that changed nothing, is followed by no new view.
  review.viewer.strokes = review.viewer.strokes.filter((each) => each.isActive || getElement("stage").dataset.state === "updating");
  review.viewer.redrawInk();
}

async function exportMasks() {
  const label = getElement("start-export").lastElementChild, dialog = getElement("export-dialog");
  setEnabled("start-export", false);
  label.textContent = "Exporting…";
  try {
    const result = await postWithConfirmation("api/review/export", { format: dialog.querySelector("input:checked").value });
    result?.downloads.forEach((url) => startDownload(url));
    showMessage(result?.message ?? "Nothing was exported.");
    if (result?.errors.length) showError(result.errors.join("\n"));
  } finally {
    dialog.close();
    setEnabled("start-export", true);
    label.textContent = "Export";
  }
}

/** Replaces the parts of the page that describe the run. */
async function reloadRun() {
  const page = new DOMParser().parseFromString(await (await sendRequest("GET", "./")).text(), "text/html");
  for (const element of page.querySelectorAll("[data-live]")) getElement(element.id).replaceChildren(...element.childNodes);
  review.setRun(readEmbeddedJson("run"));
}

async function pollState(since, wasConnected) {
  let isConnected = true;
  try {
    const state = await requestJson("GET", `api/review/state?${new URLSearchParams({ since })}`);
    if (state.runRevision !== readEmbeddedJson("run-revision")) await reloadRun();
    if (state.decisions) review.mergeDecisions(parseDecisions(state.decisions));
    since = state.decisionsRevision;
    if (!wasConnected) showMessage("The server responds again.");
  } catch (error) {
    isConnected = false;
    if (wasConnected) showError(error);
  }
  setTimeout(pollState, POLL_INTERVAL_MS, since, isConnected);
}

bindTools(review.viewer, { onStroke: correctMask });
bindActions({ export: () => getElement("export-dialog").showModal(), "start-export": exportMasks });
setTimeout(pollState, POLL_INTERVAL_MS, "", true);
