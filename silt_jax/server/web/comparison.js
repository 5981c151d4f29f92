// The editor's display modes: the mask overlay, the split slider, and the original while a key or a button is held.
import { bindActions, isShortcut } from "../../report/web/actions.js";
import { clamp, getElement, setPressed } from "../../report/web/dom.js";

const HOLD_KEY = "c";
const SPLIT_STEPS = { ArrowLeft: -0.05, ArrowRight: 0.05 };

/** Returns a function that sets the caption for the result. */
export function bindComparison(viewer) {
  const divider = getElement("divider"), holdButton = getElement("show-original");
  const state = { showsOverlay: true, isSplit: false, split: 0.5, isHeld: false, caption: "" };

  function update(changes) {
    const { showsOverlay, isSplit, split, isHeld, caption } = Object.assign(state, changes);
    viewer.originalFraction = isHeld ? 1 : isSplit ? split : 0;
    viewer.setFilter(showsOverlay ? "selection" : null);
    viewer.setCaption(isHeld || isSplit ? "Original" : caption);
    divider.hidden = !isSplit || isHeld;
    divider.style.left = `${100 * split}%`;
    divider.setAttribute("aria-valuenow", Math.round(100 * split));
    setPressed("overlay", showsOverlay);
    setPressed("split", isSplit);
    setPressed("show-original", isHeld);
  }

  bindActions({ overlay: () => update({ showsOverlay: !state.showsOverlay }), split: () => update({ isSplit: !state.isSplit }) });

  divider.onpointerdown = (event) => divider.setPointerCapture(event.pointerId);
  divider.onpointermove = (event) => {
    const { left, width } = viewer.element.getBoundingClientRect();
    if (divider.hasPointerCapture(event.pointerId)) update({ split: clamp((event.clientX - left) / width, 0, 1) });
  };
  divider.onkeydown = (event) => {
    if (!(event.key in SPLIT_STEPS)) return;
    event.preventDefault();
    update({ split: clamp(state.split + SPLIT_STEPS[event.key], 0, 1) });
  };

  const isHoldKey = ({ key, target }) => key?.toLowerCase() === HOLD_KEY || (target === holdButton && [" ", "Enter"].includes(key));
  const release = () => state.isHeld && update({ isHeld: false });
  holdButton.onpointerdown = () => update({ isHeld: true });
  holdButton.oncontextmenu = (event) => event.preventDefault(); // A long touch would open a menu.
  addEventListener("keydown", (event) => isHoldKey(event) && isShortcut(event) && !(event.ctrlKey || event.metaKey) && update({ isHeld: true }));
  addEventListener("keyup", (event) => isHoldKey(event) && release());
  for (const type of ["pointerup", "pointercancel", "blur"]) addEventListener(type, release);

  update({});
  return (caption) => update({ caption });
}
