// Names come from the user's model. They reach the page only as text nodes, never as markup or as a style.

const report = JSON.parse(document.getElementById("data").textContent);
const byId = id => document.getElementById(id);

/** Children are nodes or strings; one that is null is left out. */
function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children.filter(child => child !== null));
  return made;
}

function styled(target, style) {
  Object.assign(target.style, style);
  return target;
}

const meanings = new Map([
  ["data-parallel", "Each device takes some rows of the batch, with all of the parameters."],
  ["model-parallel", "Each device holds a part of the parameters, and only activations move."],
  ["device", "One device does all of it."],
  ["broadcast", "Each device takes some rows. One keeps the parameters, and sends them out in each step."],
]);
const colourName = placement => "--" + (meanings.has(placement) ? placement : "unplaced");
const colourOf = placement => `var(${colourName(placement)})`;
const sum = (items, valueOf) => items.reduce((total, item) => total + valueOf(item), 0);
const largest = (items, valueOf) => items.reduce((most, item) => Math.max(most, valueOf(item)), 0);

function threeDigits(value) {
  return value.toFixed((value < 99.95) + (value < 9.995));
}

function formatTime(ms) {
  if (ms < 0.9995) return threeDigits(ms * 1e3) + " µs";
  return ms < 999.5 ? threeDigits(ms) + " ms" : threeDigits(ms / 1e3) + " s";
}

function formatBytes(bytes) {
  let unit = 0;
  for (; bytes >= 1024 && unit < 4; ++unit) bytes /= 1024;
  return (unit ? bytes.toFixed(bytes < 10 ? 2 : 1) : Math.round(bytes)) + " " + ["B", "KiB", "MiB", "GiB", "TiB"][unit];
}

/** Such as "devices 0–3, 6". */
function formatDevices(devices) {
  const runs = [];
  for (const device of devices)
    if (runs.at(-1)?.[1] === device - 1) runs.at(-1)[1] = device;
    else runs.push([device, device]);
  const text = runs.map(([first, last]) => (first === last ? first : `${first}–${last}`)).join(", ");
  return (devices.length === 1 ? "device " : "devices ") + text;
}

/** Shows `lines` beside the pointer, or hides the tip if there are none. Empty lines are left out. */
function showTip(event, lines) {
  const tip = byId("tip");
  tip.hidden = !lines;
  if (!lines) return;
  tip.replaceChildren(...lines.filter(Boolean).map(line => element("div", "", line)));
  styled(tip, { left: "0", top: "0" });
  const beside = (at, size, room) => Math.max(4, at + 14 + size > room ? at - 10 - size : at + 14) + "px";
  styled(tip, {
    left: beside(event.clientX, tip.offsetWidth, document.documentElement.clientWidth),
    top: beside(event.clientY, tip.offsetHeight, window.innerHeight),
  });
}

function withTip(target, linesOf) {
  target.addEventListener("pointermove", event => showTip(event, linesOf()));
  target.addEventListener("pointerleave", event => showTip(event, null));
  return target;
}

/** A program's tracks hold three numbers for each span: its step, and its begin and length in ns. */
function forEachSpan(track, visit) {
  for (let at = 0; at < track.length; at += 3) visit(track[at], track[at + 1] / 1e6, track[at + 2] / 1e6);
}
