// A scrolling list that has elements only for the items near its viewport. The CSS sets its axis and its item size.
import { createElement, getElement } from "./dom.js";

const OVERSCAN_COUNT = 3;
const THUMBNAIL_DELAY_MS = 80; // An item that scrolls past within this time requests no thumbnail.

export class VirtualList {
  #container = getElement("list");
  #content = this.#container.appendChild(createElement("div"));
  #rendered = new Map(); // For each item, { button, thumbnailKey, controller }.
  #items = [];
  #selected = null;
  #delegate;

  /**
   * `delegate` has onSelect(item), loadThumbnail(item, signal), which resolves to image elements, and
   * describeItem(item), which returns { name, details, badge, badgeClass, thumbnailKey }.
   */
  constructor(delegate) {
    this.#delegate = delegate;
    this.#container.addEventListener("scroll", () => this.render());
    new ResizeObserver(() => this.#revealSelected()).observe(this.#container);
  }

  setItems(items, selected) {
    const isNewSelection = selected !== this.#selected;
    [this.#items, this.#selected] = [items, selected];
    this.#content.style.setProperty("--count", items.length);
    if (isNewSelection) this.#revealSelected();
    else this.render();
  }

  #measureLayout() {
    const style = getComputedStyle(this.#container), isVertical = style.getPropertyValue("--axis").trim() === "y";
    return {
      itemSize: Number(style.getPropertyValue("--item-size")),
      length: isVertical ? this.#container.clientHeight : this.#container.clientWidth,
      scrollProperty: isVertical ? "scrollTop" : "scrollLeft",
    };
  }

  #revealSelected() {
    const { itemSize, length, scrollProperty } = this.#measureLayout(), start = this.#items.indexOf(this.#selected) * itemSize;
    const hadFocus = this.#content.contains(document.activeElement);
    this.#container[scrollProperty] = Math.min(Math.max(this.#container[scrollProperty], start + itemSize - length), start);
    this.render();
    if (hadFocus) this.#rendered.get(this.#selected)?.button.focus({ preventScroll: true });
  }

  render() {
    const { itemSize, length, scrollProperty } = this.#measureLayout(), offset = this.#container[scrollProperty];
    const start = Math.max(0, Math.floor(offset / itemSize) - OVERSCAN_COUNT);
    const visible = this.#items.slice(start, Math.ceil((offset + length) / itemSize) + OVERSCAN_COUNT);
    for (const [item, { button, controller }] of this.#rendered) {
      if (visible.includes(item)) continue;
      controller.abort();
      button.remove();
      this.#rendered.delete(item);
    }
    visible.forEach((item, index) => this.#renderItem(item, start + index));
    // Elements are in the items' order for screen readers. Moving one would take its focus, so only misplaced ones move.
    visible.forEach((item, index) => {
      const { button } = this.#rendered.get(item), occupant = this.#content.children[index] ?? null;
      if (occupant !== button) this.#content.insertBefore(button, occupant);
    });
  }

  #renderItem(item, index) {
    if (!this.#rendered.has(item)) {
      const text = createElement("span", { className: "item-text" }, ...["name", "muted", "badge"].map((className) => createElement("span", { className })));
      const properties = { type: "button", className: "item", onclick: () => this.#delegate.onSelect(item) };
      this.#rendered.set(item, { button: createElement("button", properties, createElement("span", { className: "thumbnail" }), text) });
    }
    const entry = this.#rendered.get(item), { button } = entry;
    const { name, details = "", badge, badgeClass, thumbnailKey } = this.#delegate.describeItem(item);
    const textElements = button.lastChild.children;
    [name, details, badge].forEach((text, position) => (textElements[position].textContent = text));
    textElements[2].className = `badge ${badgeClass}`;
    Object.assign(button, { title: name, tabIndex: item === this.#selected ? 0 : -1 });
    button.setAttribute("aria-current", item === this.#selected);
    button.style.setProperty("--index", index);
    if (entry.thumbnailKey !== thumbnailKey) this.#requestThumbnail(item, Object.assign(entry, { thumbnailKey }));
  }

  #requestThumbnail(item, entry) {
    entry.controller?.abort();
    const { signal } = (entry.controller = new AbortController());
    setTimeout(async () => {
      if (signal.aborted) return;
      const images = await this.#delegate.loadThumbnail(item, signal).catch(() => []); // Opening the item shows the error.
      if (!signal.aborted) entry.button.firstChild.replaceChildren(...images);
    }, THUMBNAIL_DELAY_MS);
  }
}
