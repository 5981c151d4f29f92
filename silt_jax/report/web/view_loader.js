// Fetches views for the viewer, and sets the stage's state: empty, loading, updating, ready or error.
//
// A source is an async function from (box, signal) to a view whose layers are URLs. A box of null asks for the overview.
// Responses cannot arrive out of order: an image has one request in flight, and opening another image aborts it.
import { bindActions } from "./actions.js";
import { getElement, loadImage } from "./dom.js";
import { showError } from "./toasts.js";

const DETAIL_DELAY_MS = 400;
const MAX_OVERVIEW_MAGNIFICATION = 1.25;

export async function loadLayers(view) {
  const entries = Object.entries(view.layers).map(async ([name, url]) => [name, await loadImage(url)]);
  return { ...view, layers: Object.fromEntries(await Promise.all(entries)) };
}

export class ViewLoader extends EventTarget {
  state = "loading";
  #viewer;
  #source = null;
  #overviewRequest = null; // The AbortController of each request in flight.
  #detailRequest = null;

  constructor(viewer) {
    super();
    this.#viewer = viewer;
    viewer.addEventListener("cameramove", () => this.#scheduleDetail());
    bindActions({ retry: () => this.updateImage(this.#source) });
  }

  /** Shows another image, or the empty state if `source` is null. */
  openImage(source, loadingMessage = "Loading…") {
    this.#overviewRequest?.abort();
    this.#overviewRequest = null;
    this.#viewer.strokes = [];
    this.#viewer.setOverview(null);
    getElement("loading-message").textContent = loadingMessage;
    this.updateImage(source);
  }

  /** Shows a new state of the same image. Of the calls during a request, only the last one makes another. */
  updateImage(source) {
    this.#source = source;
    this.#setState(!source ? "empty" : this.#viewer.overview ? "updating" : "loading");
    if (source && !this.#overviewRequest) this.#loadOverview();
  }

  #setState(state) {
    getElement("stage").dataset.state = this.state = state;
    this.#scheduleDetail();
    this.dispatchEvent(new Event("statechange"));
  }

  async #loadOverview() {
    const source = this.#source, viewer = this.#viewer, { signal } = (this.#overviewRequest = new AbortController());
    const outcome = await source(null, signal).then(loadLayers).then((view) => ({ view }), (error) => ({ error }));
    if (signal.aborted) return;
    this.#overviewRequest = null;
    if (outcome.view) viewer.setOverview(outcome.view);
    if (source !== this.#source) return this.#loadOverview();
    viewer.strokes = viewer.strokes.filter((stroke) => stroke.isActive);
    getElement("error-message").textContent = outcome.error?.message ?? "";
    this.#setState(outcome.view ? "ready" : "error");
  }

  #needsDetail() {
    const { camera, overview, detail } = this.#viewer;
    if (this.state !== "ready" || overview.isExact) return false;
    const box = camera.getVisibleBox();
    const isCovered = detail?.isExact && box.every((value, index) => (index < 2 ? value >= detail.box[index] : value <= detail.box[index]));
    const magnification = (camera.scale * this.#viewer.pixelRatio * overview.width) / overview.layers.image.width;
    return !isCovered && (overview.isDraft || magnification > MAX_OVERVIEW_MAGNIFICATION);
  }

  #scheduleDetail() {
    this.#detailRequest?.abort();
    const { signal } = (this.#detailRequest = new AbortController());
    setTimeout(async () => {
      if (signal.aborted || !this.#needsDetail()) return;
      try {
        const view = await this.#source(this.#viewer.camera.getVisibleBox(), signal).then(loadLayers);
        signal.throwIfAborted();
        this.#viewer.detail = view;
        this.#viewer.redraw();
      } catch (error) {
        if (!signal.aborted) showError(error);
      }
    }, DETAIL_DELAY_MS);
  }
}
