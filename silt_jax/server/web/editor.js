// The entry point of the editor. An entry is { key, name, isEdited }, and gets its `history` when it is first opened.
import { bindActions } from "../../report/web/actions.js";
import { bindSlider, createElement, formatPercent, getElement, loadImage, readEmbeddedJson, setEnabled } from "../../report/web/dom.js";
import { Gestures } from "../../report/web/gestures.js";
import { ViewLoader } from "../../report/web/view_loader.js";
import { Viewer } from "../../report/web/viewer.js";
import { VirtualList } from "../../report/web/virtual_list.js";
import { bindComparison } from "./comparison.js";
import { History } from "./history.js";
import { requestJson } from "./requests.js";
import { saveAllImages, saveImage } from "./saving.js";
import { bindTools } from "./tools.js";
import { bindUploads } from "./uploads.js";

const { entries, out, maxBytes } = readEmbeddedJson("settings");
const viewer = new Viewer(), loader = new ViewLoader(viewer), setCaption = bindComparison(viewer);
let current = null;
let sliderEdit = null; // The value of a slider that is being dragged, which is previewed but is not yet in the history.
let isSaving = false;

const getUrl = (entry, resource = "") => `api/editor/images/${entry.key}${resource}`;

const list = new VirtualList({
  onSelect: openEntry,
  describeItem: (entry) => {
    const isEdited = entry.history?.canUndo ?? entry.isEdited;
    return { name: entry.name, badge: isEdited ? "Edited" : "", badgeClass: "edited", thumbnailKey: entry.key };
  },
  loadThumbnail: async (entry, signal) => {
    const url = getUrl(entry, "/thumbnail");
    await (await fetch(url, { signal })).blob(); // Unlike an image's request, this can be aborted. It fills the HTTP cache.
    return [await loadImage(url)];
  },
});

/** Returns the source of the current entry's views, for the ViewLoader. */
function createSource() {
  const entry = current, extraEdits = sliderEdit ? [sliderEdit] : [];
  return entry && (async (box, signal) => {
    entry.history ??= await History.load(getUrl(entry, "/history"), signal);
    const scale = box ? viewer.camera.scale * viewer.pixelRatio : 1;
    const body = { edits: [...entry.history.edits, ...extraEdits], box, scale, includesOriginal: Boolean(box || !viewer.overview) };
    return requestJson("POST", getUrl(entry, "/view"), body, signal);
  });
}

function openEntry(entry = null) {
  [current, sliderEdit] = [entry, null];
  history.replaceState(null, "", entry ? `#${entry.key}` : location.pathname);
  loader.openImage(createSource(), "Finding and removing the shadows…");
}

function appendEdit(edit) {
  sliderEdit = null;
  current.history?.append(edit);
  loader.updateImage(createSource());
}

function moveInHistory(step) {
  sliderEdit = null;
  current.history.move(step);
  loader.updateImage(createSource());
}

function bindSetting(type, formatValue) {
  getElement(type).onchange = ({ target }) => appendEdit({ type, value: target.valueAsNumber });
  return bindSlider(type, formatValue, (value) => {
    sliderEdit = { type, value };
    loader.updateImage(createSource());
  });
}

/** Returns whether the overlay marks a shadow to remove at the image point. */
function isSelectedAt([x, y]) {
  const { width, layers: { masks } } = viewer.overview, scale = masks.width / width;
  const context = createElement("canvas", { width: 1, height: 1 }).getContext("2d");
  context.drawImage(masks, -Math.floor(x * scale), -Math.floor(y * scale));
  return context.getImageData(0, 0, 1, 1).data[0] > 0;
}

async function runSave(saveFn) {
  isSaving = true;
  render();
  try {
    await saveFn();
  } finally {
    isSaving = false;
    render();
  }
}

async function closeEntry(entry) {
  await requestJson("DELETE", getUrl(entry));
  const index = entries.indexOf(entry);
  if (index >= 0) entries.splice(index, 1);
  openEntry(entries[index] ?? entries.at(-1));
}

function render() {
  const { overview } = viewer, index = entries.indexOf(current), edits = current?.history;
  document.body.classList.toggle("is-empty", !current);
  document.title = current ? `${current.name}: silt` : "silt";
  getElement("image-name").textContent = current?.name ?? "silt";
  getElement("browser").hidden = entries.length < 2;
  list.setItems(entries, current);
  setEnabled("undo", edits?.canUndo);
  setEnabled("redo", edits?.canRedo);
  setEnabled("previous", index > 0);
  setEnabled("next", index + 1 < entries.length);
  setEnabled("save", overview && !isSaving);
  setEnabled("save-all", current && !isSaving);
  getElement("strength").disabled = getElement("threshold").disabled = !overview;
  if (overview && !sliderEdit) {
    setStrength(edits.getValue("strength") ?? 1);
    setThreshold(edits.getValue("threshold") ?? overview.defaultThreshold);
  }
  setCaption(overview && !overview.hasShadow && !edits.canUndo ? "No shadow was found. Lower the threshold, or paint one." : "");
}

const setStrength = bindSetting("strength", formatPercent);
const setThreshold = bindSetting("threshold", (value) => value.toFixed(2));
new Gestures(viewer);
bindTools(viewer, { onStroke: appendEdit, onClick: (point) => appendEdit({ type: isSelectedAt(point) ? "keep" : "remove", point }) });
bindUploads(maxBytes, (uploaded, isFirst) => {
  const existing = entries.find((entry) => entry.key === uploaded.key);
  if (!existing) entries.push(uploaded);
  if (isFirst) openEntry(existing ?? uploaded);
  else render();
});
bindActions({
  undo: () => moveInHistory(-1),
  redo: () => moveInHistory(1),
  previous: () => openEntry(entries[entries.indexOf(current) - 1]),
  next: () => openEntry(entries[entries.indexOf(current) + 1]),
  save: () => runSave(() => saveImage(current, out)),
  "save-all": () => runSave(() => saveAllImages([...entries], out)),
  "close-image": () => closeEntry(current),
});
loader.addEventListener("statechange", render);
getElement("destination").textContent = out ? `Results and masks are saved in ${out}.` : "Your browser downloads each result with its mask.";
openEntry(entries.find((entry) => `#${entry.key}` === location.hash) ?? entries[0]);
