// The tool buttons and the brush's options, for the editor and the review.
import { bindActions } from "../../report/web/actions.js";
import { bindSlider, getElement, setPressed } from "../../report/web/dom.js";

const SIZE_STEP_COUNT = 3;
const STROKE_COLORS = { add: "#56b4e988", erase: "#ffffff88" };
const HINTS = {
  select: "Click a shadow to keep it, and again to remove it. Drag to pan.",
  add: "Paint over a shadow. With Snap, a loose stroke finds its outline.",
  erase: "Paint over what is not a shadow.",
  pan: "Drag to pan. Scroll or pinch to zoom.",
};

const roundCoordinate = (value) => Math.round(100 * value) / 100;

/** Calls `onStroke` with each stroke, as the server takes it. With `onClick`, there is also a select tool. */
export function bindTools(viewer, { onStroke, onClick }) {
  const names = Object.keys(HINTS).filter((name) => name !== "select" || onClick), sizeInput = getElement("brush-size");
  let toolName = onClick ? "select" : "pan", snaps = true;

  function createBrush(type) {
    return {
      name: type,
      radius: sizeInput.valueAsNumber / 2,
      color: STROKE_COLORS[type],
      onStroke: ({ points, radius }) => onStroke({ type, radius, points: points.map((point) => point.map(roundCoordinate)), snaps: snaps && type === "add" }),
    };
  }

  function selectTool(name) {
    toolName = name;
    viewer.setTool(name === "pan" ? null : name === "select" ? { name, onClick } : createBrush(name));
    for (const each of names) setPressed(`tool-${each}`, each === name);
    setPressed("snap", snaps);
    getElement("tool-hint").textContent = HINTS[name];
  }

  function stepSize(count) {
    sizeInput.stepUp(count);
    sizeInput.dispatchEvent(new Event("input"));
  }

  bindSlider("brush-size", (value) => `${value} px`, () => selectTool(toolName));
  bindActions({
    ...Object.fromEntries(names.map((name) => [`tool-${name}`, () => selectTool(name)])),
    "brush-smaller": () => stepSize(-SIZE_STEP_COUNT),
    "brush-larger": () => stepSize(SIZE_STEP_COUNT),
    snap: () => {
      snaps = !snaps;
      selectTool(toolName);
    },
  });
  selectTool(toolName);
}
