// The review screen. All that it shows is derived from the controls, the decisions and the open image, in `#render`.
//
// A backend has fetchView(row, version, box, signal) and fetchThumbnail(row, version, signal), which resolve to views,
// and saveDecision(row, version, previousDecision), which resolves to the new decision.
import { bindActions } from "./actions.js";
import { CORRECTED, Decisions } from "./decisions.js";
import { createElement, getElement, setEnabled, setPressed } from "./dom.js";
import { Gestures } from "./gestures.js";
import { createMatcher, formatChange, formatMetrics, parseRow, sortRows } from "./rows.js";
import { showError, showMessage } from "./toasts.js";
import { ViewLoader, loadLayers } from "./view_loader.js";
import { Viewer } from "./viewer.js";
import { VirtualList } from "./virtual_list.js";

const MIN_DISPLAY_MS = 350; // A mask must be on screen this long before it can be decided.
const MODES = ["change", "original", "tuned", "image"];

export class Review {
  viewer = new Viewer();
  decisions = new Decisions();
  row = null; // The open image.
  version = null; // The version of its mask that is shown.
  mode = "change";
  #loader = new ViewLoader(this.viewer);
  #backend;
  #list;
  #run;
  #rowsById = new Map();
  #sortedRows = [];
  #visibleRows = [];
  #displayTimer = null;
  #isDisplayed = false;
  #pendingCount = 0;
  #lastTask = Promise.resolve();
  #undoStack = []; // Each entry is { row, apply, revert }.
  #redoStack = [];

  constructor(backend, run, decisionPairs) {
    this.#backend = backend;
    this.decisions.merge(decisionPairs);
    new Gestures(this.viewer);
    this.#list = new VirtualList({
      onSelect: (row) => this.#openRow(row),
      describeItem: (row) => this.#describeRow(row),
      loadThumbnail: async (row, signal) => {
        const { layers } = await backend.fetchThumbnail(row, this.getDefaultVersion(row), signal).then(loadLayers);
        return [layers.image, Object.assign(layers.masks, { className: "masks" })];
      },
    });
    this.#loader.addEventListener("statechange", () => this.#restartDisplayTimer());
    this.#bindControls();
    this.setRun(run);
    this.setMode(this.mode);
  }

  #bindControls() {
    const openNeighbor = (step) => this.#openRow(this.#visibleRows[this.#visibleRows.indexOf(this.row) + step]);
    bindActions({
      accept: () => this.#decideRow(this.version),
      reject: () => this.#decideRow(0),
      undecide: () => this.#decideRow(null),
      previous: () => openNeighbor(-1),
      next: () => openNeighbor(1),
      undo: () => this.#replayChange(this.#undoStack, this.#redoStack, "revert"),
      redo: () => this.#replayChange(this.#redoStack, this.#undoStack, "apply"),
      flip: () => this.setMode(this.mode === "original" ? "tuned" : "original"),
      "show-change": () => this.setMode("change"),
      "show-original": () => this.setMode("original"),
      "show-tuned": () => this.setMode("tuned"),
      "show-image": () => this.setMode(this.mode === "image" ? "change" : "image"),
      "next-version": () => {
        const versions = this.#listVersions();
        this.#showVersion(versions[(versions.indexOf(this.version) + 1) % versions.length]);
      },
      "clear-filters": () => this.#clearFilters(),
      metrics: () => getElement("metrics-dialog").showModal(),
    });
    getElement("version").onchange = ({ target }) => this.#showVersion(this.#listVersions()[target.selectedIndex]);
    getElement("search").oninput = getElement("state").onchange = () => this.#applyFilters();
    getElement("search").onkeydown = (event) => event.key === "Enter" && event.target.blur();
    getElement("order").onchange = () => {
      this.#sortRows();
      this.#openRow(this.#sortedRows.find(this.#createFilter()));
    };
  }

  /** Takes the run's description, at first and after each round. The open image keeps the mask that is shown. */
  setRun(run) {
    this.#run = run;
    for (const row of run.rows.map(parseRow)) this.#rowsById.set(row.id, Object.assign(this.#rowsById.get(row.id) ?? {}, row));
    this.#sortRows();
    if (this.row) this.#render();
    else this.#applyFilters();
  }

  /** Takes [id, decision] pairs from any source. If one is for the open image, its mask is shown. */
  mergeDecisions(pairs) {
    const previous = this.row && this.decisions.get(this.row.id);
    this.decisions.merge(pairs);
    if (!this.row) return this.#applyFilters();
    const { version, correction } = this.decisions.get(this.row.id);
    const isNew = version !== previous.version || correction !== previous.correction;
    if (isNew && version && (version !== this.version || version === CORRECTED)) this.#showVersion(version);
    else this.#render();
  }

  /** Returns the accepted or corrected version, and otherwise the round that the run chose. */
  getDefaultVersion(row) {
    return this.decisions.get(row.id).version || this.#run.tunedRound;
  }

  setMode(mode) {
    this.mode = mode;
    this.viewer.setFilter(mode === "image" ? null : mode);
    this.#render();
  }

  async saveDecision(row, version) {
    this.mergeDecisions([[row.id, await this.#backend.saveDecision(row, version, this.decisions.get(row.id))]]);
  }

  /** Queues `createChange`, which resolves to the async functions { apply, revert }, and applies that change to `row`. */
  commitChange(row, createChange) {
    return this.#enqueueTask(async () => {
      const change = { row, ...(await createChange()) };
      await change.apply();
      this.#undoStack.push(change);
      this.#redoStack.length = 0;
    });
  }

  /** Runs `task` after the earlier ones. Resolves to whether it succeeded. */
  #enqueueTask(task) {
    this.#pendingCount += 1;
    this.#render();
    this.#lastTask = this.#lastTask.then(task).then(() => true, (error) => showError(error)).finally(() => {
      this.#pendingCount -= 1;
      this.#render();
    });
    return this.#lastTask;
  }

  #replayChange(source, target, methodName) {
    return this.#enqueueTask(async () => {
      const change = source.at(-1);
      await change[methodName]();
      target.push(source.pop());
      if (change.row === this.row) this.#showVersion(this.getDefaultVersion(change.row));
      else this.#openRow(change.row);
      if (!this.#createFilter()(change.row)) this.#clearFilters();
    });
  }

  async #decideRow(version) {
    const { row } = this, previousVersion = this.decisions.get(row.id).version, index = this.#visibleRows.indexOf(row);
    const [preceding, following] = [this.#visibleRows[index - 1], this.#visibleRows[index + 1]];
    const change = { apply: () => this.saveDecision(row, version), revert: () => this.saveDecision(row, previousVersion) };
    if (!(await this.commitChange(row, () => change)) || this.row !== row) return;
    if (!this.#createFilter()(row)) this.#openRow(following ?? preceding);
    else if (version !== null && following) this.#openRow(following);
    else if (version !== null) showMessage("That was the last image in the list.");
  }

  #sortRows() {
    this.#sortedRows = sortRows(this.#rowsById.values(), getElement("order").value);
  }

  #createFilter() {
    const matchesName = createMatcher(getElement("search").value), state = getElement("state").value;
    return (row) => matchesName(row) && (!state || this.decisions.getState(row.id) === state);
  }

  #applyFilters() {
    const isListed = this.#createFilter();
    if (this.row && isListed(this.row)) this.#render();
    else this.#openRow(this.#sortedRows.find(isListed));
  }

  #clearFilters() {
    getElement("search").value = getElement("state").value = "";
    this.#applyFilters();
  }

  #listVersions() {
    const rounds = Array.from({ length: this.#run.finishedRounds }, (_, index) => index + 1);
    return this.row && this.decisions.get(this.row.id).correction !== null ? [...rounds, CORRECTED] : rounds;
  }

  #createSource() {
    const { row, version } = this;
    return row && ((box, signal) => this.#backend.fetchView(row, version, box, signal));
  }

  #openRow(row = null) {
    [this.row, this.version] = [row, row && this.getDefaultVersion(row)];
    this.#loader.openImage(this.#createSource());
  }

  #showVersion(version) {
    this.version = version;
    this.#loader.updateImage(this.#createSource());
  }

  #restartDisplayTimer() {
    clearTimeout(this.#displayTimer);
    this.#isDisplayed = false;
    if (this.#loader.state === "ready") {
      this.#displayTimer = setTimeout(() => {
        this.#isDisplayed = true;
        this.#render();
      }, MIN_DISPLAY_MS);
    }
    this.#render();
  }

  #describeRow(row) {
    const state = this.decisions.getState(row.id);
    return {
      name: row.name,
      details: formatChange(row),
      badge: state === "undecided" ? "" : this.decisions.formatState(row.id),
      badgeClass: state,
      thumbnailKey: `${this.getDefaultVersion(row)} ${this.decisions.get(row.id).correction}`,
    };
  }

  #render() {
    // The open image stays listed if a stroke or another browser decides it.
    const isListed = this.#createFilter(), total = this.#sortedRows.length;
    this.#visibleRows = this.#sortedRows.filter((row) => row === this.row || isListed(row));
    this.#list.setItems(this.#visibleRows, this.row);
    const decidedCount = this.#sortedRows.filter((row) => this.decisions.get(row.id).version !== null).length;
    getElement("count").textContent = `${this.#visibleRows.length} of ${total} images, ${decidedCount} decided`;
    Object.assign(getElement("progress"), { max: total, value: decidedCount });
    this.#renderDetails();
    this.#renderControls();
  }

  #renderDetails() {
    const { row, version, mode } = this, state = row && this.decisions.getState(row.id);
    const versionName = version === CORRECTED ? "Corrected mask" : `Round ${version}`;
    const texts = {
      "image-name": row?.name,
      decision: row && this.decisions.formatState(row.id),
      position: row && `${this.#visibleRows.indexOf(row) + 1} of ${this.#visibleRows.length}`,
      "image-metrics": row && (version === this.#run.tunedRound ? formatMetrics(row) : "Not the round that the run chose"),
    };
    for (const [id, text] of Object.entries(texts)) getElement(id).textContent = text ?? "";
    getElement("decision").className = `badge ${state}`;
    const captions = { change: `${versionName} against the original`, original: "Original mask", tuned: versionName, image: "Image" };
    this.viewer.setCaption(captions[mode]);
  }

  #renderControls() {
    const index = this.#visibleRows.indexOf(this.row), isIdle = !this.#pendingCount, canDecide = isIdle && this.#isDisplayed;
    setEnabled("accept", canDecide && (this.mode === "change" || this.mode === "tuned"));
    setEnabled("reject", canDecide);
    setEnabled("undecide", isIdle && this.row && this.decisions.get(this.row.id).version !== null);
    setEnabled("previous", index > 0);
    setEnabled("next", index + 1 < this.#visibleRows.length);
    setEnabled("undo", isIdle && this.#undoStack.length);
    setEnabled("redo", isIdle && this.#redoStack.length);
    for (const mode of MODES) setPressed(`show-${mode}`, mode === this.mode);

    const select = getElement("version"), versions = this.#listVersions();
    const labels = versions.map((each) => (each === CORRECTED ? "Corrected" : `Round ${each}${each === this.#run.tunedRound ? " (chosen)" : ""}`));
    // Replacing the options would close the menu.
    if (labels.join("") !== select.textContent) select.replaceChildren(...labels.map((label) => createElement("option", {}, label)));
    select.selectedIndex = versions.indexOf(this.version);
  }
}
