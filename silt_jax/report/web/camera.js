// The zoom and pan of the viewer. A screen point, in CSS pixels of the stage, is `offset + scale * imagePoint`.
import { clamp } from "./dom.js";

const MAX_SCALE = 64;
const FIT_MARGIN = 12;

export class Camera {
  scale = 1;
  offset = [0, 0];
  stageSize = [1, 1];
  imageSize = [1, 1];
  isFitted = true;

  get center() {
    return this.stageSize.map((length) => length / 2);
  }

  get #fitScale() {
    return Math.min(MAX_SCALE, ...this.stageSize.map((length, axis) => Math.max(1, length - 2 * FIT_MARGIN) / this.imageSize[axis]));
  }

  toImagePoint(screenPoint) {
    return screenPoint.map((value, axis) => (value - this.offset[axis]) / this.scale);
  }

  toScreenPoint(imagePoint) {
    return imagePoint.map((value, axis) => this.offset[axis] + this.scale * value);
  }

  /** Returns the visible pixels of the image as [left, top, right, bottom]. */
  getVisibleBox() {
    const start = this.toImagePoint([0, 0]).map((value) => Math.max(0, Math.floor(value)));
    return [...start, ...this.toImagePoint(this.stageSize).map((value, axis) => Math.min(this.imageSize[axis], Math.ceil(value)))];
  }

  fitImage() {
    this.scale = this.#fitScale;
    this.offset = this.stageSize.map((length, axis) => (length - this.scale * this.imageSize[axis]) / 2);
    this.isFitted = true;
  }

  /** Multiplies the scale by `factor`, and keeps the image point under `anchor` in position. */
  zoomBy(factor, anchor = this.center) {
    const imagePoint = this.toImagePoint(anchor);
    this.scale = clamp(this.scale * factor, Math.min(1, this.#fitScale), MAX_SCALE);
    this.offset = anchor.map((value, axis) => value - this.scale * imagePoint[axis]);
    this.panBy([0, 0]);
  }

  /** The stage's center stays on the image. */
  panBy(delta) {
    this.offset = this.center.map((center, axis) => clamp(this.offset[axis] + delta[axis], center - this.scale * this.imageSize[axis], center));
    this.isFitted = false;
  }
}
