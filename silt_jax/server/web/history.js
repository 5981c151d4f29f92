// The edits of one image, with undo and redo. Each change is stored on the server, so it survives a reload.
import { showError } from "../../report/web/toasts.js";
import { requestJson } from "./requests.js";

export class History {
  #url;
  #edits;
  #position; // The edits from this index on were undone.
  #revision;
  #lastWrite = null;

  static async load(url, signal) {
    return new History(url, await requestJson("GET", url, undefined, signal));
  }

  constructor(url, { edits, position, revision }) {
    [this.#url, this.#edits, this.#position, this.#revision] = [url, edits, position, revision];
  }

  get edits() {
    return this.#edits.slice(0, this.#position);
  }

  get canUndo() {
    return this.#position > 0;
  }

  get canRedo() {
    return this.#position < this.#edits.length;
  }

  /** Returns the value that the last edit of `type` set, if there is one. */
  getValue(type) {
    return this.edits.findLast((edit) => edit.type === type)?.value;
  }

  append(edit) {
    this.#edits = [...this.edits, edit];
    this.move(1);
  }

  /** Undoes an edit for -1, and redoes one for 1. */
  move(step) {
    this.#position += step;
    this.#revision = Math.max(Date.now(), this.#revision + 1);
    this.#write().catch(showError);
  }

  #write() {
    this.#lastWrite = requestJson("PUT", this.#url, { edits: this.#edits, position: this.#position, revision: this.#revision });
    return this.#lastWrite;
  }

  /** Resolves once the server has the current edits. A write that failed is repeated. */
  async flush() {
    await this.#lastWrite?.catch(() => this.#write());
  }
}
