// A key is { title, items: [{ name, colour, radius, isOutline }], scale: { label, low, high, stops } }.

const MOST_KEYS = 200;

function keyOf(layer, isOutline = false) {
  if (layer.names) {
    const item = (name, code) => ({
      name: withVerdict(name, [layer.kin?.[code], layer.verdicts[code]].filter(Boolean).join("; ")),
      colour: layer.colours[code],
      isOutline,
    });
    return { items: layer.names.slice(0, MOST_KEYS).map(item) };
  }
  const [low, high] = [layer.low, layer.high].map((end) => formatValue(end, layer, 2));
  const ends = { low: layer.clipped && layer.low < 0 ? `≤ ${low}` : low, high: layer.clipped ? `≥ ${high}` : high };
  return { items: [], scale: { label: layer.unit, stops: layer.stops, ...ends } };
}

function swatch({ colour, radius, isOutline }) {
  const size = radius ? `width: ${2 * radius}px; height: ${2 * radius}px` : "";
  const rim = colour === "#ffffff" ? `border: 1px solid ${INK};` : "";
  return element("i", { style: `${isOutline ? "border: 2px solid" : "background:"} ${colour}; ${rim} ${size}` });
}

function flag(verdict, title = "") {
  const made = element("em", { className: "flag", title }, verdict);
  made.dataset.verdict = verdict;
  return verdict ? made : "";
}

function scaleElement({ label, low, high, stops }) {
  const ramp = element("i", { className: "ramp", style: `background: linear-gradient(90deg, ${stops})` });
  return element(
    "span",
    { className: "scale" },
    ...(label ? [element("b", {}, label)] : []),
    element("span", {}, low, ramp, high),
  );
}

function keyElements({ title, items, scale }) {
  return [
    ...(scale ? [scaleElement(scale)] : []),
    ...(title ? [element("b", {}, title)] : []),
    ...items.map((item) => element("span", {}, swatch(item), item.name)),
  ];
}
