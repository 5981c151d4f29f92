// Mouse, touch and keyboard input on the viewer: panning, zooming, and using its tool.
import { clamp } from "./dom.js";

const MAX_CLICK_DISTANCE = 6; // In CSS pixels, as are the next two.
const MIN_POINT_SPACING = 1.5;
const CURSOR_STEP = 16;
const WHEEL_ZOOM_RATE = 0.002; // For each pixel of scrolling. A touchpad's pinch has smaller deltas, and sets ctrlKey.
const DIRECTIONS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

const subtractPoints = (a, b) => [a[0] - b[0], a[1] - b[1]];
const measureDistance = (a, b) => Math.hypot(...subtractPoints(a, b));
const computeMidpoint = (a, b) => [(a[0] + b[0]) / 2, (a[1] + b[1]) / 2];

export class Gestures {
  #viewer;
  #pointers = new Map(); // The screen point of each pointer that is down.
  #clickPoint = null; // Where the gesture began, as long as it may be a click.
  #active = null; // The stroke being drawn: { stroke, tool }.

  constructor(viewer) {
    this.#viewer = viewer;
    const listeners = {
      pointerdown: (event) => this.#pressPointer(event),
      pointermove: (event) => this.#movePointer(event),
      pointerup: (event) => this.#releasePointer(event),
      pointercancel: (event) => this.#cancelPointer(event),
      pointerleave: () => this.#moveCursor(null),
      wheel: (event) => this.#zoomByWheel(event),
      keydown: (event) => this.#handleKey(event),
      focus: () => this.#moveCursor(viewer.camera.center),
      blur: () => {
        this.#cancelStroke();
        this.#moveCursor(null);
      },
      // Only the keyboard focuses the viewer, so that after a click the arrow keys still select images.
      mousedown: (event) => event.preventDefault(),
      // Chromium would treat a quick stroke as a fling, and ignore the next tap on a button.
      touchstart: (event) => event.preventDefault(),
      contextmenu: (event) => event.preventDefault(),
    };
    for (const [type, listener] of Object.entries(listeners)) viewer.element.addEventListener(type, listener, { passive: false });
  }

  #getPoint(event) {
    const { left, top } = this.#viewer.element.getBoundingClientRect();
    return [event.clientX - left, event.clientY - top];
  }

  #pressPointer(event) {
    const point = this.#getPoint(event);
    document.activeElement.blur();
    this.#viewer.element.setPointerCapture(event.pointerId);
    this.#pointers.set(event.pointerId, point);
    this.#cancelStroke(); // A second finger turns a stroke into a pinch.
    this.#clickPoint = this.#pointers.size === 1 && event.button === 0 ? point : null;
    if (this.#clickPoint) this.#beginStroke(point);
  }

  #movePointer(event) {
    const point = this.#getPoint(event), previous = this.#pointers.get(event.pointerId);
    this.#moveCursor(point);
    if (!previous) return;
    if (this.#clickPoint && measureDistance(point, this.#clickPoint) > MAX_CLICK_DISTANCE) this.#clickPoint = null;
    if (this.#active || this.#clickPoint) return;
    const other = [...this.#pointers].find(([id]) => id !== event.pointerId)?.[1];
    this.#pointers.set(event.pointerId, point);
    this.#viewer.moveCamera((camera) => {
      if (!other) return camera.panBy(subtractPoints(point, previous));
      camera.zoomBy(measureDistance(point, other) / Math.max(1, measureDistance(previous, other)), computeMidpoint(previous, other));
      camera.panBy(subtractPoints(computeMidpoint(point, other), computeMidpoint(previous, other)));
    });
  }

  #releasePointer(event) {
    if (!this.#pointers.delete(event.pointerId)) return;
    if (this.#active) this.#finishStroke();
    else if (this.#clickPoint) this.#clickAt(this.#clickPoint);
    this.#clickPoint = null;
  }

  #cancelPointer(event) {
    this.#pointers.delete(event.pointerId);
    this.#clickPoint = null;
    this.#cancelStroke();
  }

  #zoomByWheel(event) {
    event.preventDefault();
    const pixels = event.deltaY * (event.deltaMode ? 30 : 1) * (event.ctrlKey ? 5 : 1);
    this.#viewer.moveCamera((camera) => camera.zoomBy(Math.exp(-WHEEL_ZOOM_RATE * clamp(pixels, -300, 300)), this.#getPoint(event)));
  }

  #handleKey(event) {
    const { camera, element } = this.#viewer, cursor = this.#viewer.cursor ?? camera.center;
    if (event.key in DIRECTIONS && !event.altKey) {
      const step = event.shiftKey ? Math.max(1, camera.scale) : CURSOR_STEP;
      const target = cursor.map((value, axis) => value + step * DIRECTIONS[event.key][axis]);
      // Without a tool the image moves at once. With one, it moves when the cursor reaches the stage's border.
      const limited = this.#viewer.tool ? target.map((value, axis) => clamp(value, CURSOR_STEP, camera.stageSize[axis] - CURSOR_STEP)) : cursor;
      if (measureDistance(limited, target)) this.#viewer.moveCamera(() => camera.panBy(subtractPoints(limited, target)));
      this.#moveCursor(limited);
    } else if (event.key === "Enter" || event.key === " ") {
      if (event.repeat) return event.preventDefault();
      if (this.#active) this.#finishStroke();
      else if (!this.#beginStroke(cursor)) this.#clickAt(cursor);
    } else if (event.key === "Escape") {
      if (this.#active) this.#cancelStroke();
      else element.blur();
    } else {
      return;
    }
    event.preventDefault();
  }

  #moveCursor(point) {
    const viewer = this.#viewer, points = this.#active?.stroke.points;
    viewer.cursor = point;
    if (point && points && measureDistance(point, viewer.camera.toScreenPoint(points.at(-1))) >= Math.min(MIN_POINT_SPACING, viewer.camera.scale)) {
      points.push(viewer.camera.toImagePoint(point));
    }
    viewer.redrawInk();
  }

  #clickAt(screenPoint) {
    const { camera, tool } = this.#viewer, point = camera.toImagePoint(screenPoint);
    if (point.every((value, axis) => value >= 0 && value < camera.imageSize[axis])) tool?.onClick?.(point);
  }

  /** Returns whether the tool draws strokes. */
  #beginStroke(screenPoint) {
    const { camera, tool, strokes } = this.#viewer;
    if (!tool?.onStroke) return false;
    const stroke = { points: [camera.toImagePoint(screenPoint)], radius: tool.radius / camera.scale, color: tool.color, isActive: true };
    this.#active = { stroke, tool };
    strokes.push(stroke);
    this.#viewer.redrawInk();
    return true;
  }

  #finishStroke() {
    const { stroke, tool } = this.#active;
    this.#active = null;
    stroke.isActive = false;
    // Showing another image clears the viewer's strokes.
    if (this.#viewer.strokes.includes(stroke)) tool.onStroke(stroke);
  }

  #cancelStroke() {
    this.#viewer.strokes = this.#viewer.strokes.filter((stroke) => stroke !== this.#active?.stroke);
    this.#active = null;
    this.#viewer.redrawInk();
  }
}
