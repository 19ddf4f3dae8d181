// A saved figure is built as SVG from parts, each { node, width, height }. PNG is that SVG at three times the size.

const SAVED_DENSITY = 3;
const SAVED_FONT = "Helvetica, Arial, sans-serif";
const WIDEST_FIGURE = 1000;

function svgNode(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

/** Parts in lines of at most `widest`, each centred on its line. With no width, one under another. */
function flow(parts, widest = 0, gap = 6, lineGap = gap) {
  const lines = [];
  for (const part of parts.filter(Boolean)) {
    const line = lines.at(-1);
    if (line && line.width + gap + part.width <= widest) {
      line.parts.push([part, line.width + gap]);
      Object.assign(line, { width: line.width + gap + part.width, height: Math.max(line.height, part.height) });
    } else lines.push({ parts: [[part, 0]], width: part.width, height: part.height });
  }
  const node = svgNode("g", {});
  let top = 0;
  for (const { parts, height } of lines) {
    for (const [part, left] of parts) {
      node.append(svgNode("g", { transform: `translate(${left} ${top + (height - part.height) / 2})` }, part.node));
    }
    top += height + lineGap;
  }
  return { node, width: Math.max(0, ...lines.map((line) => line.width)), height: Math.max(0, top - lineGap) };
}

function textPart(text, size = 12, weight = 400, colour = INK) {
  const context = (textPart.context ??= element("canvas").getContext("2d"));
  context.font = `${weight} ${size}px ${SAVED_FONT}`;
  const node = svgNode("text", { y: size, "font-size": size, "font-weight": weight, fill: colour }, text);
  return text ? { node, width: context.measureText(text).width, height: 1.3 * size } : null;
}

function paragraphPart(text, widest) {
  const lines = [];
  for (const word of text.trim().split(/\s+/)) {
    if (lines.length && textPart(`${lines.at(-1)} ${word}`, 11).width <= widest) lines.push(`${lines.pop()} ${word}`);
    else lines.push(word);
  }
  return text.trim()
    ? flow(
        lines.map((line) => textPart(line, 11, 400, "#55636e")),
        0,
        0,
      )
    : null;
}

function keyPart({ title, items, scale }, widest) {
  const row = (...parts) => flow(parts, Infinity, 5);
  const dot = ({ colour, radius = 5.5, isOutline }) => {
    const rim = colour === "#ffffff" ? { stroke: INK } : {};
    const paint = isOutline ? { fill: "none", stroke: colour, "stroke-width": 2 } : { fill: colour, ...rim };
    const node = svgNode("circle", { cx: radius, cy: radius, r: radius - Boolean(isOutline), ...paint });
    return { node, width: 2 * radius, height: 2 * radius };
  };
  const ramp = (stops) => {
    const id = `ramp-${stops.join("").replaceAll("#", "").slice(0, 12)}`;
    const steps = stops.map((colour, at) => svgNode("stop", { offset: at / (stops.length - 1), "stop-color": colour }));
    const bar = svgNode("rect", { width: 110, height: 10, fill: `url(#${id})` });
    return { node: svgNode("g", {}, svgNode("linearGradient", { id }, ...steps), bar), width: 110, height: 10 };
  };
  const bar = scale
    ? [textPart(scale.label, 12, 700), row(textPart(scale.low), ramp(scale.stops), textPart(scale.high))]
    : [];
  const parts = [...bar, textPart(title, 12, 700), ...items.map((item) => row(dot(item), textPart(item.name)))];
  return flow(parts, widest, 14, 3);
}

/** A painted map, with its scale bar under it. */
function mapPart(canvas, scene) {
  const [width, height] = [canvas.width / scene.density, canvas.height / scene.density];
  const node = svgNode("image", { width, height });
  node.setAttributeNS("http://www.w3.org/1999/xlink", "xlink:href", canvas.toDataURL());
  const bar = scaleBar(scene, Math.min(140, width / 3));
  const line = bar && {
    node: svgNode("rect", { class: "scale-bar", width: bar.width, height: 4, fill: INK }),
    width: bar.width,
    height: 4,
  };
  return flow([{ node, width, height }, bar && flow([line, textPart(bar.text)], Infinity)]);
}

function chartPart(svg) {
  const { width, height } = svg.viewBox.baseVal;
  const node = svgNode("g", {}, ...svg.cloneNode(true).childNodes);
  for (const name of ["font-size", "fill", "stroke-linecap", "stroke-linejoin"])
    node.setAttribute(name, svg.getAttribute(name));
  for (const mark of node.querySelectorAll("[data-tip]")) mark.removeAttribute("data-tip");
  return { node, width, height };
}

/** a to z, then aa. */
function panelLetter(at) {
  return (at < 26 ? "" : panelLetter(Math.floor(at / 26) - 1)) + String.fromCharCode(97 + (at % 26));
}

async function saveFigure(format, title, panels, keys, note = "") {
  const lettered = panels.map((panel, at) =>
    flow([panels.length > 1 && textPart(panelLetter(at), 14, 700), panel], 0, 0),
  );
  const body = flow(lettered, Math.max(WIDEST_FIGURE, panels[0]?.width ?? 0), 16);
  const widest = Math.max(body.width, 360);
  const parts = [
    textPart(title, 15, 700),
    body,
    ...keys.map((key) => keyPart(key, widest)),
    paragraphPart(note, widest),
  ];
  const whole = flow(parts, 0, 8);
  const [width, height] = [Math.ceil(whole.width + 24), Math.ceil(whole.height + 24)];
  const svg = svgNode(
    "svg",
    { width, height, viewBox: `0 0 ${width} ${height}`, "font-family": SAVED_FONT },
    svgNode("rect", { width, height, fill: "#ffffff" }),
    svgNode("g", { transform: "translate(12 12)" }, whole.node),
  );
  const text = new XMLSerializer()
    .serializeToString(svg)
    .toWellFormed()
    .replace(/[\0-\b\v\f\x0e-\x1f]/g, " ");
  if (format === "svg") return download(new Blob([text], { type: "image/svg+xml" }), title, "svg");
  const picture = Object.assign(new Image(), { src: `data:image/svg+xml,${encodeURIComponent(text)}` });
  await picture.decode();
  // Tablets refuse a canvas of over 16 megapixels.
  const density = Math.min(SAVED_DENSITY, Math.sqrt(16e6 / (width * height)));
  const canvas = element("canvas", { width: width * density, height: height * density });
  canvas.getContext("2d").drawImage(picture, 0, 0, canvas.width, canvas.height);
  download(await new Promise((done) => canvas.toBlob(done)), title, "png");
}

function download(blob, title, suffix) {
  const name =
    title
      .replace(/[^\p{L}\p{N}+-]+/gu, " ")
      .trim()
      .slice(0, 80) || "figure";
  const link = element("a", { href: URL.createObjectURL(blob), download: `${name}.${suffix}` });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

/** Gives the Save buttons inside `root` their work. */
function onSave(root, save) {
  for (const button of root.querySelectorAll(".save button"))
    button.onclick = () => busy(root, () => save(button.name));
}
