// The entry point of report.html. Decisions stay in the browser until they are exported and `silt review` applies them.
import { bindActions } from "./actions.js";
import { CORRECTED, parseDecisions } from "./decisions.js";
import { getElement, loadImage, readEmbeddedJson, startDownload } from "./dom.js";
import { Review } from "./review.js";
import { showMessage } from "./toasts.js";

const [run, applied, thumbnails] = ["run", "decisions", "thumbnails"].map(readEmbeddedJson);
const appliedById = new Map(parseDecisions(applied));
const STORAGE_KEY = `silt_jax ${run.id}`;
const pending = new Map(); // The decisions that are later than the run's, as { version, time } by image ID.
let hasStorage = true;
let runPath = run.path;

function accessStorage(callback) {
  try {
    callback(localStorage);
  } catch {
    hasStorage = false; // Some iframes and private windows deny access.
  }
}

/** Adds the decisions that earlier visits and other tabs have stored. */
function loadPending() {
  accessStorage((storage) => {
    for (const [id, value] of JSON.parse(storage.getItem(STORAGE_KEY) ?? "[]")) {
      const decision = typeof value === "number" ? { version: value, time: 1 } : value; // Release 0.4 stored only the round.
      if (decision.time > ((pending.get(id) ?? appliedById.get(id))?.time ?? 0)) pending.set(id, decision);
    }
  });
}

const quoteArgument = (text) => (/^[\w@%+=:,./-]+$/.test(text) ? text : /^\w:/.test(text) ? `"${text}"` : `'${text.replaceAll("'", "'\\''")}'`);

function renderStatus() {
  getElement("pending").textContent = !pending.size
    ? "The run has every decision that is shown here."
    : `Decisions to export and apply: ${pending.size}.${hasStorage ? "" : " This browser cannot store them, so export them before you leave."}`;
  getElement("serve-command").textContent = `silt serve ${quoteArgument(runPath)}`;
}

/** Returns the layers' URLs. Without `report/`, the most changed images have embedded thumbnails. */
async function fetchView(row, version) {
  const names = { image: `report/photos/${row.key}.jpg`, masks: `report/${version === CORRECTED ? version : `round_${version}`}/${row.key}.png` };
  const [image, masks] = await Promise.all(
    Object.values(names).map((name) => loadImage(name).catch((error) => (thumbnails[name] ? loadImage(thumbnails[name]) : Promise.reject(error)))),
  );
  const { width, height } = image;
  return { width, height, box: [0, 0, width, height], isExact: true, layers: { image: image.src, masks: masks.src } };
}

async function saveDecision(row, version, previousDecision) {
  loadPending();
  pending.set(row.id, { version, time: Math.max(Date.now(), previousDecision.time + 1) });
  accessStorage((storage) => storage.setItem(STORAGE_KEY, JSON.stringify([...pending])));
  renderStatus();
  return pending.get(row.id);
}

function exportDecisions() {
  loadPending();
  if (!pending.size) return showMessage("There is no new decision to export.");
  const selectField = (name) => Object.fromEntries([...pending].map(([id, decision]) => [id, decision[name]]));
  const content = { format_version: applied.format_version, run: run.id, rounds: selectField("version"), times: selectField("time") };
  // A browser would rename a second file of the same name, and the command would then apply the first.
  const fileName = `decisions-${new Date().toISOString().replace(/[-:.Z]/g, "").replace("T", "-")}.json`;
  startDownload(URL.createObjectURL(new Blob([JSON.stringify(content, null, 1)], { type: "application/json" })), fileName);
  getElement("review-command").textContent = `silt review ${quoteArgument(runPath)} ${fileName}`;
  getElement("export-dialog").showModal();
}

/** A page that has its previews beside it is in its run, which may have moved since the page was written. */
async function locateRun() {
  await loadImage(`report/photos/${run.rows[0][1]}.jpg`);
  runPath = decodeURIComponent(new URL(".", location).pathname).replace(/^\/(?=\w:)|\/$/g, "");
  renderStatus();
}

loadPending();
const review = new Review({ fetchView, fetchThumbnail: fetchView, saveDecision }, run, [...appliedById, ...pending]);
bindActions({ export: exportDecisions });
addEventListener("storage", () => {
  loadPending();
  review.mergeDecisions(pending);
  renderStatus();
});
renderStatus();
if (location.protocol === "file:") locateRun().catch(() => {});
