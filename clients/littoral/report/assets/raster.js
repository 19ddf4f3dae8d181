// Spots and cells are drawn into a pixel buffer, which needs no GPU and costs about the same at any zoom.
// A camera is { x, y, zoom }: the point in the middle of the canvas, and pixels for each unit of length.

const MISSING = 0xd9d9d9;
const FADED = 0xeeebe8;
const HIDDEN = -1;
const SHADES = 256;
// In row spacings: how far a tile reaches.
const TILE_REACH = 1.25;
// An outlined area grows by the first of these and shrinks by the second, which closes the gaps between rows.
const CLOSING = { lattice: [1.3, 0.55], scattered: [4, 2.3] };
const GREY = "#a6a6a6";
// In CSS pixels: tiles get edges, and spots a rim, once rows lie this far apart.
const LEGIBLE_SPACING = 11;
// In CSS pixels: a spot is drawn at its true size once that is this wide.
const LEGIBLE_SPOT = 6;
const CELL_TINT = 0.2;

/** A camera that shows these sections whole. */
function frame(sections, width, height, margin = 0.97) {
  const [left, top, right, bottom] = bounds(sections);
  const zoom = margin * Math.min(width / (right - left), height / (bottom - top));
  return { x: (left + right) / 2, y: (top + bottom) / 2, zoom };
}

function bounds(sections) {
  const starts = [0, 1].map((axis) => Math.min(...sections.map((part) => part.corner[axis])));
  const ends = [0, 1].map((axis) => Math.max(...sections.map((part) => part.corner[axis] + part.size[axis])));
  return [...starts, ...ends];
}

/** A colour as a pixel's low three bytes. */
function packed(colour) {
  return parseInt(colour.slice(5, 7) + colour.slice(3, 5) + colour.slice(1, 3), 16);
}

function shadesOf(stops) {
  const context = element("canvas", { width: SHADES, height: 1 }).getContext("2d", { willReadFrequently: true });
  context.fillStyle = context.createLinearGradient(0, 0, SHADES, 0);
  stops.forEach((colour, at) => context.fillStyle.addColorStop(at / (stops.length - 1), colour));
  context.fillRect(0, 0, SHADES, 1);
  return new Uint32Array(context.getImageData(0, 0, SHADES, 1).data.buffer).map((pixel) => pixel & 0xffffff);
}

/** Rows outside `chosen` fade. Over an image they go, as do rows with no value, since it shows the tissue itself. */
function rowColours(layer, values, sections, hasImages = false, chosen = null) {
  const table = layer.names ? layer.colours.map(packed) : shadesOf(layer.stops);
  const [low, step] = layer.names ? [0, 1] : [layer.low, (layer.high - layer.low) / SHADES];
  const colours = new Int32Array(values.length);
  for (const { start, stop, image } of sections) {
    const [faded, missing] = image && hasImages ? [HIDDEN, HIDDEN] : [FADED, MISSING];
    for (let row = start; row < stop; row++) {
      const shade = Math.max(0, Math.min(table.length - 1, Math.floor((values[row] - low) / step)));
      colours[row] = chosen && !chosen[row] ? faded : Number.isNaN(values[row]) ? missing : table[shade];
    }
  }
  return colours;
}

/** In pixels. Spots too small to see are enlarged until they nearly touch, since gaps make the colours look pale. */
function dotRadius(section, { camera: { zoom }, density, hasOutlines }) {
  const spacing = section.spacing * zoom;
  const touching = Math.max(
    1.1,
    Math.min(2.2, 0.75 * spacing),
    spacing * (section.lattice && !hasOutlines ? 0.48 : 0.38),
  );
  return Math.max(section.radius * zoom, Math.min(touching, section.hasSize ? (LEGIBLE_SPOT * density) / 2 : Infinity));
}

function areEnlarged(scene) {
  return scene.sections.some((part) => part.hasSize && dotRadius(part, scene) > 1.05 * part.radius * scene.camera.zoom);
}

/**
 * For each pixel, the nearest row that reaches it, so that long reaches make Voronoi tiles. Every layer is coloured
 * from this. A scene is { tissue, sections, camera, width, height, density, hasImages, hasOutlines }.
 */
function rasterise(scene, shape = "dots") {
  const { tissue, sections, camera, width, height, density, hasImages } = scene;
  const owners = new Int32Array(width * height).fill(-1);
  const covers = new Uint8ClampedArray(width * height);
  const rims = new Uint8Array(width * height);
  const nearest = new Float32Array(width * height).fill(Infinity);
  const { x: xs, y: ys } = tissue;
  const zoom = camera.zoom;
  const shiftX = width / 2 - camera.x * zoom - 0.5;
  const shiftY = height / 2 - camera.y * zoom - 0.5;
  for (const section of sections) {
    const spacing = section.spacing * zoom;
    const isOnImage = shape === "dots" && hasImages && section.image && spacing > LEGIBLE_SPACING * density;
    const reaches = { dots: 0, tiles: TILE_REACH * spacing, areas: closingOf(section)[0] * spacing };
    const radius = Math.max(dotRadius(section, scene), reaches[shape]);
    // A white rim, outside the spot, separates it from the image.
    const [reach, inside] = isOnImage ? [radius + 0.5 + 0.8 * density, radius * radius] : [radius + 0.5, Infinity];
    for (let row = section.start; row < section.stop; row++) {
      const x = xs[row] * zoom + shiftX;
      const y = ys[row] * zoom + shiftY;
      if (x < -reach || y < -reach || x > width + reach || y > height + reach) continue;
      const left = Math.max(0, Math.ceil(x - reach)) | 0;
      const right = Math.min(width - 1, Math.floor(x + reach)) | 0;
      const bottom = Math.min(height - 1, Math.floor(y + reach)) | 0;
      for (let down = Math.max(0, Math.ceil(y - reach)) | 0; down <= bottom; down++) {
        for (let across = left, at = down * width + left; across <= right; across++, at++) {
          const square = (across - x) * (across - x) + (down - y) * (down - y);
          if (square >= nearest[at] || square >= reach * reach) continue;
          nearest[at] = square;
          owners[at] = row;
          covers[at] = 255 * (reach - Math.sqrt(square));
          rims[at] = square > inside ? 1 : 0;
        }
      }
    }
  }
  if (shape === "tiles" && sections[0].spacing * zoom > 0.5 * LEGIBLE_SPACING * density) {
    for (let at = 0; at < owners.length - width; at++) {
      if (owners[at] !== owners[at + 1] || owners[at] !== owners[at + width]) covers[at] >>= 1;
    }
  }
  return { owners, covers, rims, width, height };
}

function paintRows(canvas, { owners, covers, rims, width, height }, colours) {
  const picture = new ImageData(width, height);
  const pixels = new Uint32Array(picture.data.buffer);
  for (let at = 0; at < pixels.length; at++) {
    const colour = owners[at] < 0 ? HIDDEN : colours[owners[at]];
    if (colour !== HIDDEN) pixels[at] = (rims[at] ? 0xffffff : colour) | (covers[at] << 24);
  }
  Object.assign(canvas, { width, height }).getContext("2d").putImageData(picture, 0, 0);
  return canvas;
}

/** Whether cells are large enough on the screen for their outlines, through which the image shows. */
function showsCells({ tissue, sections, camera, density, hasImages }, shape) {
  const isLegible = sections.every((part) => part.spacing * camera.zoom > LEGIBLE_SPACING * density);
  return Boolean(tissue.cells) && hasImages && shape === "dots" && isLegible;
}

/** A cell without an outline is a circle. */
function paintCells(canvas, scene, colours) {
  const { tissue, sections, camera, width, height, density } = scene;
  const { vertices, steps, units } = tissue.cells;
  const context = Object.assign(canvas, { width, height }).getContext("2d");
  Object.assign(context, { lineWidth: 1.5 * density, lineJoin: "round" });
  for (const section of sections) {
    for (let row = section.start; row < section.stop; row++) {
      const [x, y] = toCanvas(scene, tissue.x[row], tissue.y[row]);
      const unit = units[row] * camera.zoom;
      const reach = unit ? 127 * unit : section.radius * camera.zoom;
      if (colours[row] === HIDDEN || x < -reach || y < -reach || x > width + reach || y > height + reach) continue;
      context.beginPath();
      if (!unit) context.arc(x, y, reach, 0, 2 * Math.PI);
      for (let at = 2 * vertices * row; unit && at < 2 * vertices * (row + 1); at += 2) {
        context.lineTo(x + steps[at] * unit, y + steps[at + 1] * unit);
      }
      context.closePath();
      const colour = `${colours[row] & 255} ${(colours[row] >> 8) & 255} ${colours[row] >> 16}`;
      Object.assign(context, { strokeStyle: `rgb(${colour})`, fillStyle: `rgb(${colour} / ${CELL_TINT})` });
      context.fill();
      context.stroke();
    }
  }
  return canvas;
}

function closingOf(section) {
  return section.lattice ? CLOSING.lattice : CLOSING.scattered;
}

/** Empties the pixels within `margin` of an empty one: along the rows, and then along the columns. */
function erode({ owners, width, height }, margin) {
  for (const [lines, length, lineStep, step] of [
    [height, width, width, 1],
    [width, height, 1, width],
  ]) {
    const before = owners.slice();
    for (let line = 0; line < lines; line++) {
      for (const [first, direction] of [
        [line * lineStep, step],
        [line * lineStep + (length - 1) * step, -step],
      ]) {
        for (let done = 0, at = first, since = Infinity; done < length; done++, at += direction) {
          since = before[at] < 0 ? 0 : since + 1;
          if (since <= margin) owners[at] = -1;
        }
      }
    }
  }
  return owners;
}

/** Each label's border runs just inside it, with a white halo. `colours` has HIDDEN for a label that gets none. */
function paintOutlines(canvas, scene, values, colours) {
  const spacing = scene.sections[0].spacing * scene.camera.zoom;
  const margin = Math.min(...scene.sections.map((part) => closingOf(part)[1] * part.spacing)) * scene.camera.zoom;
  // Erosion must see the empty pixels just beyond the canvas.
  const pad = Math.ceil(Math.min(margin, 60 * scene.density));
  const [width, height] = [scene.width + 2 * pad, scene.height + 2 * pad];
  const labels = erode(rasterise({ ...scene, width, height }, "areas"), margin).map((row) =>
    row >= 0 && values[row] >= 0 ? values[row] : -1,
  );
  const line = Math.max(1.5 * scene.density, Math.min(2.6 * scene.density, 0.15 * spacing));
  const reach = line + 0.8 * scene.density;
  const distances = new Float32Array(labels.length).fill(Infinity);
  const stamp = (x, y) => {
    for (let down = Math.max(0, Math.ceil(y - reach)); down <= Math.min(height - 1, y + reach); down++) {
      for (let across = Math.max(0, Math.ceil(x - reach)); across <= Math.min(width - 1, x + reach); across++) {
        const at = down * width + across;
        distances[at] = Math.min(distances[at], Math.sqrt((across - x) ** 2 + (down - y) ** 2));
      }
    }
  };
  const isShown = (label) => label >= 0 && colours[label] !== HIDDEN;
  const parts = (one, other) => one !== other && (isShown(one) || isShown(other));
  for (let y = 0; y < height - 1; y++) {
    for (let x = 0, at = y * width; x < width - 1; x++, at++) {
      if (parts(labels[at], labels[at + 1])) stamp(x + 0.5, y);
      if (parts(labels[at], labels[at + width])) stamp(x, y + 0.5);
    }
  }
  const picture = new ImageData(width, height);
  const pixels = new Uint32Array(picture.data.buffer);
  for (let at = 0; at < pixels.length; at++) {
    const distance = distances[at];
    if (distance > reach) continue;
    if (isShown(labels[at])) pixels[at] = distance <= line ? colours[labels[at]] | 0xff000000 : 0xd0ffffff;
    else if (distance <= reach - line) pixels[at] = 0xd0ffffff;
  }
  Object.assign(canvas, { width: scene.width, height: scene.height })
    .getContext("2d")
    .putImageData(picture, -pad, -pad);
  return canvas;
}

function toCanvas({ camera, width, height }, x, y) {
  return [width / 2 + (x - camera.x) * camera.zoom, height / 2 + (y - camera.y) * camera.zoom];
}

/** Side by side, each image is cut to its own section's place. */
function paintImages(context, scene) {
  const { sections, camera } = scene;
  for (const { corner, size, image } of sections.filter((section) => section.image)) {
    const [left, top] = toCanvas(scene, ...corner);
    const [x, y, width, height] = image.box.map((length) => length * camera.zoom);
    context.save();
    if (sections.length > 1) {
      context.beginPath();
      context.rect(left, top, size[0] * camera.zoom, size[1] * camera.zoom);
      context.clip();
    }
    context.drawImage(image.element, left + x, top + y, width, height);
    context.restore();
  }
}

function paintText(context, text, x, y, size, colour = INK) {
  Object.assign(context, { font: `600 ${size}px system-ui, sans-serif`, textAlign: "center", lineJoin: "round" });
  Object.assign(context, { fillStyle: colour, strokeStyle: "#ffffff", lineWidth: size / 4 });
  context.strokeText(text, x, y);
  context.fillText(text, x, y);
}

function paintNames(context, scene, size) {
  for (const {
    name,
    verdict,
    corner,
    size: [width],
  } of scene.sections.length > 1 ? scene.sections : []) {
    const [x, y] = toCanvas(scene, corner[0] + width / 2, corner[1]);
    // A verdict that would run into the next section's name becomes a mark.
    const isTooLong = 0.6 * size * withVerdict(name, verdict).length > 1.15 * width * scene.camera.zoom;
    paintText(
      context,
      withVerdict(name, verdict && isTooLong ? "!" : verdict),
      x,
      y - 0.25 * size,
      size,
      verdict ? "#a23b00" : INK,
    );
  }
}

function isBlank(values, { start, stop }) {
  return values.subarray(start, stop).every(Number.isNaN);
}

function blankText(layer) {
  return layer.gene ? "Not measured" : layer.names && !layer.map.composition ? "No labels" : "No values";
}

/** A section with nothing to show says so, since it would look like one where nothing was found. */
function paintBlanks(context, scene, layer, values, size) {
  for (const { corner, size: sides } of scene.sections.filter((section) => isBlank(values, section))) {
    const [x, y] = toCanvas(scene, corner[0] + sides[0] / 2, corner[1] + sides[1] / 2);
    paintText(context, blankText(layer), x, y + size / 3, size, "#55636e");
  }
}

/** A round length of at most `longest` CSS pixels, or null where the sections are each drawn at a scale of their own. */
function scaleBar({ sections, camera, density }, longest) {
  const [{ unit, length }] = sections;
  if (sections.some((part) => part.unit !== unit || Math.abs(part.length / length - 1) > 0.01)) return null;
  const perPixel = (length * density) / camera.zoom;
  const power = 10 ** Math.floor(Math.log10(longest * perPixel));
  const shown = power * [5, 2, 1].find((factor) => factor * power <= 1.001 * longest * perPixel);
  const text = unit === "µm" && shown >= 1000 ? `${shown / 1000} mm` : `${Number(shown.toPrecision(1))} ${unit}`;
  return { width: shown / perPixel, text: unit === "µm" ? text : `${text} (size in µm unknown)` };
}
