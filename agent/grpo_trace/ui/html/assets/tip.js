// The tooltip, by mouse, finger or keyboard. A description is a title and rows, each a label, a value and a hue.

const tip = document.getElementById("tip");
const FINGER_HEIGHT = 28;

/** `at` is a pointer event, or a point in the window. The tooltip scrolls with the page. */
function showTip(at, title, rows) {
  const lines = rows.map(([label, value = "", hue]) => {
    const swatch = hue ? [element("i", `swatch ${hue}`)] : [];
    return element("div", "", element("span", "", ...swatch, label), element("span", "", value));
  });
  tip.replaceChildren(element("b", "", title), ...lines);
  tip.hidden = false;
  tip.style.left = "0";
  const { width, height } = tip.getBoundingClientRect();
  const [above, below] = [at.clientY - height - FINGER_HEIGHT, at.clientY + 16];
  const fitsAbove = above > menuBottom();
  const isAbove = fitsAbove && (isTouch(at) || below + height > innerHeight);
  tip.style.left = `${scrollX + clamp(at.clientX + 14, 4, document.documentElement.clientWidth - width - 4)}px`;
  tip.style.top = `${scrollY + (isAbove ? above : below)}px`;
}

function hideTip() {
  tip.hidden = true;
}

function isTouch(event) {
  return event.pointerType === "touch";
}

/** A finger leaves whenever it lifts, so what it has shown stays until the next tap. */
function onPointerGone(target, handle) {
  target.onpointerleave = (event) => isTouch(event) || handle();
  target.addEventListener("pointercancel", handle);
}

/** The same description for a screen reader. */
function spoken(title, rows) {
  const lines = rows.map(([label, value = ""]) => `${label} ${value}`.trim());
  return inert([title, ...lines].filter(Boolean).join("; "));
}

/** Handles the keys in `actions`, and leaves the browser its own, such as Alt with an arrow. */
function onKeys(target, actions) {
  target.addEventListener("keydown", (event) => {
    const action = actions[event.key];
    if (!action || event.altKey || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    action(event);
  });
}

function hasKeyboardFocus(target) {
  return target.matches(":focus-visible");
}

addEventListener("pointerdown", hideTip, { capture: true });
// Not on blur: a tap moves the focus too, after it has shown its own tooltip.
addEventListener("keydown", ({ key }) => ["Escape", "Tab"].includes(key) && hideTip(), { capture: true });
// A new width moves what it points at. On a phone the height changes with every scroll.
new ResizeObserver(hideTip).observe(document.querySelector(".top"));
