"use strict";
// What all the drawings share. Text from the job only ever becomes a text node, or is painted on a canvas.

const data = JSON.parse(document.getElementById("data").textContent);

function say(key, values = {}) {
  return data.words[key].replace(/\{(\w+)\}/g, (_, name) => values[name]);
}

/** Shows control characters and changes of writing direction as their codes. */
function inert(text) {
  return text.replace(
    /[\p{Cc}\u202a-\u202e\u2066-\u2069]/gu,
    (c) => `\\u${c.charCodeAt(0).toString(16).padStart(4, "0")}`,
  );
}

function element(tag, className = "", ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children.map((child) => (typeof child === "string" ? inert(child) : child)));
  return made;
}

function duration(seconds) {
  if (seconds < 0.9995) return `${(seconds * 1000).toFixed(seconds && seconds < 0.00995 ? 1 : 0)} ms`;
  if (seconds < 180) return `${Number(seconds.toPrecision(3))} s`;
  return seconds < 7200 ? `${(seconds / 60).toFixed(1)} min` : `${(seconds / 3600).toFixed(1)} h`;
}

function stepsName(first, last = first) {
  if (first === null) return say("start_up");
  return first === last ? say("step", { step: first }) : say("steps", { first, last });
}

function clamp(value, low, high) {
  return Math.min(Math.max(value, low), high);
}

// A canvas cannot read the style sheet's colours, so an element resolves them for it.
const colours = new Map();

/** A colour of the theme, or else that variable of the class. */
function colour(name, variable = "hue") {
  const key = `${variable} ${name}`;
  if (!colours.has(key)) {
    const probe = document.body.appendChild(element("i", name));
    probe.style.color = `var(--${name}, var(--${variable}))`;
    colours.set(key, getComputedStyle(probe).color);
    probe.remove();
  }
  return colours.get(key);
}

const FONT = getComputedStyle(document.body).fontFamily;
const painters = [];

/** Paints once the element comes near the window, and again when its size or the theme changes. */
function keepPainted(target, paint) {
  const resized = new ResizeObserver(paint);
  const neared = new IntersectionObserver(
    (changes) => changes.some((change) => change.isIntersecting) && resized.observe(target),
    { rootMargin: "600px" },
  );
  neared.observe(target);
  painters.push(paint);
}

function repaintAll() {
  colours.clear();
  painters.forEach((paint) => paint());
}

/** A cleared context that counts in CSS pixels. */
function blankContext(canvas) {
  const scale = devicePixelRatio;
  canvas.width = canvas.clientWidth * scale;
  canvas.height = canvas.clientHeight * scale;
  const context = canvas.getContext("2d");
  context.scale(scale, scale);
  context.textBaseline = "middle";
  return context;
}

function write(context, text, x, y, { fill = colour("muted"), align = "left", font = "11px", width = Infinity } = {}) {
  Object.assign(context, { fillStyle: fill, textAlign: align, font: `${font} ${FONT}` });
  // The end stays, since it is the number that tells two workers of a role apart.
  const whole = [...inert(text.slice(0, 200))];
  let shown = whole.join("");
  for (let kept = whole.length - 4; kept > 0 && context.measureText(shown).width > width; kept--)
    shown = [...whole.slice(0, kept), "…", ...whole.slice(-3)].join("");
  context.fillText(shown, x, y);
}

/** Where the page can be seen from, below the menu. */
function menuBottom() {
  return Math.max(document.querySelector(".top").getBoundingClientRect().bottom, 0);
}
