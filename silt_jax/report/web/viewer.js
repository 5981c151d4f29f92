// Draws a view on three canvases of the stage's size: the pixels, the masks, and the cursor with any stroke.
//
// A view is { width, height, box, layers }. Its layers show the region `box` of the image, at any resolution: `image`,
// optionally `original`, and `masks`, whose red and green are two masks. An SVG filter colors the masks, because a page
// at a file: URL may draw an image but not read its pixels.
import { bindActions } from "./actions.js";
import { Camera } from "./camera.js";
import { bindSlider, formatPercent, getElement, setPressed } from "./dom.js";

const ZOOM_STEP = 1.5;
const MIN_PIXELATED_SCALE = 3;
const MAX_PIXEL_RATIO = 2;

export class Viewer extends EventTarget {
  element = getElement("viewer");
  camera = new Camera();
  overview = null;
  detail = null; // A view of a region, which is drawn over the overview.
  originalFraction = 0; // The part of the stage, from the left, that shows the layer `original`.
  tool = null; // { name, radius in CSS pixels, color, onClick or onStroke }. Without one, a drag pans.
  cursor = null; // A screen point.
  strokes = []; // Each is { points, radius, color }, in image pixels. They are drawn until a view includes them.
  #filterName = null;
  #pendingDraws = new Set();

  constructor() {
    super();
    new ResizeObserver(() => this.#resize()).observe(this.element);
    const zoomBy = (factor) => this.moveCamera((camera) => camera.zoomBy(factor, this.cursor ?? camera.center));
    bindActions({
      "zoom-in": () => zoomBy(ZOOM_STEP),
      "zoom-out": () => zoomBy(1 / ZOOM_STEP),
      "zoom-actual": () => zoomBy(1 / this.camera.scale),
      "zoom-fit": () => this.moveCamera((camera) => camera.fitImage()),
      outline: () => this.#showOutline(getElement("outline").getAttribute("aria-pressed") !== "true"),
    });
    bindSlider("opacity", formatPercent, (value) => setFilterOpacity("fill", value));
    setFilterOpacity("fill", getElement("opacity").value);
    this.#showOutline(true);
  }

  get pixelRatio() {
    return Math.min(devicePixelRatio, MAX_PIXEL_RATIO);
  }

  #showOutline(isShown) {
    setPressed("outline", isShown);
    setFilterOpacity("outline", Number(isShown));
  }

  /** Selects the SVG filter `${name}-filter` for the masks, or hides them if `name` is null. */
  setFilter(name) {
    this.#filterName = name;
    getElement("masks").style.filter = name ? `url(#${name}-filter)` : "";
    this.redraw();
  }

  setCaption(text) {
    Object.assign(getElement("caption"), { textContent: text, hidden: !text });
  }

  setTool(tool) {
    this.tool = tool;
    this.element.dataset.tool = tool?.name ?? "pan";
    this.redrawInk();
  }

  /** The first overview after null is fitted to the stage. Later ones keep the camera, and the layers that they lack. */
  setOverview(view) {
    const previous = this.overview;
    this.overview = view && { ...view, layers: { ...previous?.layers, ...view.layers } };
    this.detail = null;
    if (view && !previous) {
      this.camera.imageSize = [view.width, view.height];
      this.camera.fitImage();
    }
    this.redraw();
  }

  moveCamera(moveFn) {
    moveFn(this.camera);
    this.redraw();
    this.dispatchEvent(new Event("cameramove"));
  }

  redraw() {
    this.#requestDraw(this.#drawLayers);
    this.redrawInk();
  }

  redrawInk() {
    this.#requestDraw(this.#drawInk);
  }

  #requestDraw(method) {
    if (this.#pendingDraws.has(method)) return;
    this.#pendingDraws.add(method);
    requestAnimationFrame(() => {
      this.#pendingDraws.delete(method);
      method.call(this);
    });
  }

  #resize() {
    const { clientWidth, clientHeight } = this.element, ratio = this.pixelRatio;
    for (const canvas of this.element.children) {
      Object.assign(canvas, { width: Math.round(clientWidth * ratio), height: Math.round(clientHeight * ratio) });
    }
    this.moveCamera((camera) => {
      camera.stageSize = [clientWidth, clientHeight];
      if (camera.isFitted) camera.fitImage();
    });
    this.#drawLayers(); // Resizing cleared the canvases, which would flash until the next frame.
  }

  /** Returns the canvas's context, cleared, with CSS pixels as its unit. */
  #clearCanvas(id) {
    const canvas = getElement(id), context = canvas.getContext("2d"), ratio = canvas.width / this.camera.stageSize[0];
    context.setTransform(ratio, 0, 0, ratio, 0, 0);
    context.clearRect(0, 0, ...this.camera.stageSize);
    return context;
  }

  #drawLayers() {
    const pixels = this.#clearCanvas("pixels"), masks = this.#clearCanvas("masks");
    const [width] = this.camera.stageSize, split = Math.round(this.originalFraction * width);
    for (const view of [this.overview, this.detail].filter(Boolean)) {
      this.#drawLayer(pixels, view, "original", 0, split);
      this.#drawLayer(pixels, view, "image", split, width);
      if (this.#filterName) this.#drawLayer(masks, view, "masks", split, width);
    }
    getElement("zoom-actual").lastElementChild.textContent = formatPercent(this.camera.scale);
  }

  /** Draws the layer `name` between the screen columns `start` and `stop`. */
  #drawLayer(context, { box, layers }, name, start, stop) {
    if (start >= stop) return;
    const [left, top] = this.camera.toScreenPoint(box.slice(0, 2)), [right, bottom] = this.camera.toScreenPoint(box.slice(2));
    const magnification = (right - left) / layers[name].width;
    context.save();
    context.beginPath();
    context.rect(start, 0, stop - start, this.camera.stageSize[1]);
    context.clip();
    context.imageSmoothingEnabled = this.camera.isFitted || this.camera.scale < MIN_PIXELATED_SCALE;
    context.imageSmoothingQuality = magnification < 1 ? "high" : "low";
    context.drawImage(layers[name], left, top, right - left, bottom - top);
    context.restore();
  }

  #drawInk() {
    const context = this.#clearCanvas("ink"), { camera } = this;
    context.lineCap = context.lineJoin = "round";
    for (const { points, radius, color } of this.strokes) {
      context.beginPath();
      for (const point of [points[0], ...points]) context.lineTo(...camera.toScreenPoint(point));
      context.lineTo(...camera.toScreenPoint(points.at(-1)).map((value) => value + 0.01)); // A line of length 0 is not drawn.
      strokePath(context, 2 * radius * camera.scale, color);
    }
    const radius = this.tool?.radius ?? (this.element.matches(":focus-visible") ? 6 : 0);
    if (this.cursor && radius) {
      context.beginPath();
      context.arc(...this.cursor, radius, 0, 2 * Math.PI);
      strokePath(context, 3, "#0009");
      strokePath(context, 1.5, "#fff");
    }
  }
}

function strokePath(context, lineWidth, strokeStyle) {
  Object.assign(context, { lineWidth, strokeStyle }).stroke();
}

function setFilterOpacity(part, opacity) {
  for (const element of document.querySelectorAll(`.${part}-opacity`)) element.setAttribute("slope", opacity);
}
