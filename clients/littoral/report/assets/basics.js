"use strict";

const INK = "#1d2b36";

/** An article's deflated data, each blob inflated when first needed. */
class Blobs {
  constructor(article) {
    this.elements = article.querySelectorAll(".blob");
    this.decoded = new Map();
  }

  async inflate(blob) {
    const text = atob(this.elements[blob].textContent);
    const packed = new Uint8Array(text.length);
    for (let at = 0; at < text.length; at++) packed[at] = text.charCodeAt(at);
    const stream = new Blob([packed]).stream().pipeThrough(new DecompressionStream("deflate"));
    return new Uint8Array(await new Response(stream).arrayBuffer());
  }

  once(blob, decode) {
    if (!this.decoded.has(blob)) this.decoded.set(blob, this.inflate(blob).then(decode));
    return this.decoded.get(blob);
  }

  text(blob, parse) {
    return this.once(blob, (bytes) => parse(new TextDecoder().decode(bytes)));
  }

  /** The page holds the leading `width` bytes of each float32, one byte's plane after another. */
  numbers({ blob, width }) {
    return this.once(blob, (planes) => {
      const count = planes.length / width;
      const bits = new Uint32Array(count);
      for (let plane = 0; plane < width; plane++) {
        for (let row = 0; row < count; row++) bits[row] |= planes[plane * count + row] << (24 - 8 * plane);
      }
      return new Float32Array(bits.buffer);
    });
  }
}

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function controlsOf(root) {
  return Object.fromEntries([...root.querySelectorAll("[name]")].map((control) => [control.name, control]));
}

/** Marks `root` as busy, for screen readers, until all such work on it is done. */
async function busy(root, work) {
  root.pending = (root.pending ?? 0) + 1;
  root.setAttribute("aria-busy", true);
  try {
    return await work();
  } finally {
    root.setAttribute("aria-busy", --root.pending > 0);
  }
}

function percent(share, isPrecise = false) {
  if (Number.isNaN(share)) return "–";
  return `${(100 * share).toFixed(isPrecise || (share >= 0.0005 && share < 0.0095) ? 1 : 0)}%`;
}

function counted(count, noun) {
  return `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
}

/** As in "3,481 of 4,131", or the whole alone where that is all. */
function partOf(part, whole) {
  return [...new Set([part, whole])].map((count) => count.toLocaleString("en")).join(" of ");
}

/** `digits` is 0 for whole numbers, which are exact. */
function formatValue(value, layer, digits = layer.digits) {
  if (Number.isNaN(value)) return "no value";
  if (layer.names) return layer.names[value];
  if (layer.share) return percent(value, digits > 2);
  if (!digits) return value.toLocaleString("en");
  if (value && Math.abs(value) < 1e-4) return value.toExponential(1);
  return value.toLocaleString("en", { maximumSignificantDigits: digits });
}

function withVerdict(name, verdict) {
  return verdict ? `${name} (${verdict})` : name;
}

function showTip(event, ...lines) {
  const tip = document.getElementById("tip");
  showTip.latest = event;
  tip.hidden = !lines.length;
  tip.replaceChildren(...lines);
  if (tip.hidden) return;
  const hasRoom = event.clientX + tip.offsetWidth + 30 < innerWidth;
  tip.style.left = `${Math.max(0, event.clientX + (hasRoom ? 16 : -16 - tip.offsetWidth))}px`;
  tip.style.top = `${Math.max(0, Math.min(event.clientY + 16, innerHeight - tip.offsetHeight - 8))}px`;
}

function hideTip() {
  showTip(null);
}
