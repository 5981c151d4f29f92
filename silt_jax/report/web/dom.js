// Helpers for the DOM. Text is only ever inserted as text nodes, so a file name cannot become markup.

export const getElement = (id) => document.getElementById(id);

export const readEmbeddedJson = (id) => JSON.parse(getElement(id).textContent);

export const clamp = (value, minimum, maximum) => Math.min(Math.max(value, minimum), maximum);

export const formatPercent = (fraction) => `${Math.round(100 * fraction)}%`;

export function createElement(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

/** Unlike `disabled`, `aria-disabled` lets a button keep the focus. */
export function setEnabled(id, isEnabled) {
  getElement(id).setAttribute("aria-disabled", !isEnabled);
}

export function setPressed(id, isPressed) {
  getElement(id).setAttribute("aria-pressed", isPressed);
}

/** Calls `onInput` with the slider's value whenever it moves. Returns a function that sets the value silently. */
export function bindSlider(id, formatValue, onInput) {
  const input = getElement(id);
  function setValue(value) {
    input.value = value;
    getElement(`${id}-value`).textContent = formatValue(value);
  }
  input.addEventListener("input", () => {
    setValue(input.valueAsNumber);
    onInput(input.valueAsNumber);
  });
  setValue(input.valueAsNumber);
  return setValue;
}

export function loadImage(src) {
  return new Promise((resolve, reject) => {
    const image = createElement("img", { alt: "", src, onload: () => resolve(image) });
    image.onerror = () => reject(new Error(`${src.slice(0, 80)} is missing. Keep the directory report/ beside this page.`));
  });
}

export function startDownload(href, download = "") {
  createElement("a", { href, download }).click();
}
