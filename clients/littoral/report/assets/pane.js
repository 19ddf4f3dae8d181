const MOST_TIP_LINES = 8;
const TAP_PIXELS = 6;

/** One of the viewer's maps, with its selectors, key and hover values. The viewer holds what the two share. */
class Pane {
  constructor(root, viewer) {
    Object.assign(this, { root, viewer, tissue: viewer.tissue, pointers: new Map(), lastLayers: new Map() });
    this.canvas = root.querySelector("canvas");
    this.rows = element("canvas");
    this.controls = controlsOf(root);
    const { map, layer } = this.controls;
    map.append(...this.tissue.maps.map(({ title }, at) => new Option(title, at)));
    if (this.tissue.sections.some((part) => part.image)) map.append(new Option("Tissue image alone", -1));
    map.onchange = () => this.showMap(this.tissue.maps[map.value]);
    layer.onchange = () => this.show(this.tissue.maps[map.value].layers[layer.value]);
    onSave(root, (format) => this.save(format));
    this.listen();
  }

  /** A map opens on the layer that it last showed. */
  showMap(map) {
    return this.show(
      map && (this.lastLayers.get(map) ?? map.layers.find(({ name }) => name === map.first) ?? map.layers[0]),
    );
  }

  /** With no layer, the image alone. */
  show(layer) {
    const layers = layer?.map.layers ?? [];
    this.wanted = layer;
    this.lastLayers.set(layer?.map, layer);
    this.controls.map.value = this.tissue.maps.indexOf(layer?.map);
    this.controls.layer.replaceChildren(
      ...layers.map(({ name, verdict }, at) => new Option(withVerdict(name, verdict), at)),
    );
    this.controls.layer.value = layers.indexOf(layer);
    this.controls.layer.hidden = layers.length < 2;
    return busy(this.root, async () => {
      const values = layer && (await this.tissue.values(layer));
      if (this.wanted !== layer) return;
      Object.assign(this, { layer, values });
      await this.viewer.refresh();
    });
  }

  get shape() {
    return this.layer?.map.tiled ? "tiles" : "dots";
  }

  recolour() {
    const { sections, hasImages, chosen } = this.viewer;
    this.colours = this.layer && rowColours(this.layer, this.values, sections, hasImages, chosen);
  }

  async writeKey() {
    const { layer, viewer, tissue } = this;
    const { rows, name } = viewer.scope(layer);
    const turn = (this.turn = {});
    const known = layer ? await tissue.countKnown(layer, rows) : 0;
    const kind = layer?.names && !layer.map.composition ? "a label" : "a value";
    const count =
      known < rows.length
        ? `the ${partOf(known, rows.length)} ${tissue.noun}s with ${kind}`
        : counted(known, tissue.noun);
    const parts = [];
    if (layer?.names) {
      const shares = await tissue.composition(layer, rows);
      const buttons = keyOf(layer).items.map((item, code) => this.keyButton(layer, item, code, shares[code]));
      parts.push(
        element("p", {}, `${tissue.unitOf(layer)} in ${name} (${count})`),
        element("div", { className: layer.kin ? "labels wide" : "labels" }, ...buttons),
      );
    } else if (layer) {
      const mean = formatValue(await tissue.mean(layer, rows), layer, 2);
      parts.push(
        element("div", { className: "key" }, ...keyElements(keyOf(layer))),
        element("p", {}, `Mean in ${name} (${count}): ${mean}`),
      );
    }
    const cautions = this.cautions().map((text) => element("p", { className: "caution" }, text));
    const caption = layer?.map.caption && !layer.names ? [element("p", {}, layer.map.caption)] : [];
    if (this.turn === turn) this.root.querySelector(".legend").replaceChildren(...cautions, ...parts, ...caption);
  }

  /** A label highlights its rows. A state's share is of all rows, not of those that it leads, so it opens its own map. */
  keyButton(layer, item, code, share) {
    const { viewer } = this;
    const state = layer.map.composition && stateLayer(layer.map, layer.names[code]);
    const isOff = viewer.highlight?.layer === layer && !viewer.highlight.codes.has(code);
    const onclick = () =>
      state ? viewer.showBeside(this, state).canvas.scrollIntoView({ block: "nearest" }) : viewer.toggle(layer, code);
    const isShown = state && viewer.shownPanes.some((pane) => pane.layer === state);
    const kin = layer.kin?.[code] ? element("small", {}, ` ${layer.kin[code]}`) : "";
    return element(
      "button",
      { className: isOff ? "off" : isShown ? "shown" : "", onclick },
      swatch(item),
      element("span", { title: item.name }, layer.names[code], kin),
      flag(layer.verdicts[code]),
      element("small", {}, percent(share)),
    );
  }

  cautions() {
    const { layer, values, viewer } = this;
    const shown = viewer.sections.map(({ name }) => name);
    const lacking = layer?.verdict === "absent" ? [] : shown.filter((name) => layer?.absentIn?.includes(name));
    const blank = viewer.sections.filter((section) => layer && isBlank(values, section)).map(({ name }) => name);
    return [
      layer?.caution,
      lacking.length && `Not found in ${lacking.join(", ")}.`,
      blank.length && `${blankText(layer)} in ${blank.join(", ")}.`,
    ].filter(Boolean);
  }

  /** Draws the rasters, shifted and scaled if the camera has moved since they were made. */
  compose(canvas, scene, painted, rows, outlines) {
    const context = canvas.getContext("2d");
    const [x, y] = toCanvas(scene, painted.x, painted.y);
    const [width, height] = [scene.width, scene.height].map((side) => (side * scene.camera.zoom) / painted.zoom);
    context.clearRect(0, 0, scene.width, scene.height);
    if (scene.hasImages || !this.layer) paintImages(context, scene);
    context.globalAlpha = this.viewer.controls.opacity.value;
    if (this.layer) context.drawImage(rows, x - width / 2, y - height / 2, width, height);
    context.globalAlpha = 1;
    if (outlines) context.drawImage(outlines, x - width / 2, y - height / 2, width, height);
    this.viewer.regions.paint(context, scene);
    paintNames(context, scene, 12 * scene.density);
    if (this.layer) paintBlanks(context, scene, this.layer, this.values, 12 * scene.density);
  }

  writeScaleBar(scene) {
    const [root, bar] = [
      this.root.querySelector(".bar"),
      scaleBar(scene, Math.min(120, scene.width / scene.density / 4)),
    ];
    root.hidden = !bar;
    root.querySelector("i").style.width = `${bar?.width}px`;
    root.querySelector("span").textContent = bar?.text;
    this.root.querySelector(".enlarged").hidden = !(this.layer && this.shape === "dots" && areEnlarged(scene));
  }

  /** What is in view, painted again at a higher resolution and cut to the tissue. */
  save(format) {
    const { viewer, layer } = this;
    const [scene, outline] = [viewer.sceneToSave(), viewer.outline];
    const rows = element("canvas");
    if (layer && showsCells(viewer.scene, this.shape)) paintCells(rows, scene, this.colours);
    else if (layer) paintRows(rows, rasterise(scene, this.shape), this.colours);
    const canvas = element("canvas", { width: scene.width, height: scene.height });
    this.compose(canvas, scene, scene.camera, rows, viewer.paintOutlines(element("canvas"), scene));
    const where = scene.sections.length === 1 && this.tissue.sections.length > 1 ? scene.sections[0] : null;
    const title = [layer?.name ?? "Tissue", where && withVerdict(where.name, where.verdict)].filter(Boolean).join(", ");
    const keys = [
      layer && viewer.keyToSave(layer, this.values),
      outline && viewer.keyToSave(outline.layer, outline.values, true),
    ].filter(Boolean);
    const notes = [
      ...viewer.cautions(),
      ...this.cautions(),
      viewer.highlight && `Only ${viewer.highlightedNames()} is coloured.`,
      layer && this.shape === "dots" && areEnlarged(scene) && "Spots are drawn larger than they are.",
    ];
    return saveFigure(format, title, [mapPart(canvas, scene)], keys, notes.filter(Boolean).join(" "));
  }

  /** A mouse drags the map. One finger scrolls the page, and two move the map. With the lasso, either draws. */
  listen() {
    const { canvas, pointers, viewer } = this;
    const place = (event) => {
      const { left, top } = canvas.getBoundingClientRect();
      return [(event.clientX - left) * viewer.density, (event.clientY - top) * viewer.density];
    };
    const apart = ([x, y], [otherX, otherY]) => Math.hypot(x - otherX, y - otherY) || 1;
    const middle = ([x, y], [otherX, otherY]) => [(x + otherX) / 2, (y + otherY) / 2];
    canvas.onpointerdown = (event) => {
      if (event.button) return;
      canvas.setPointerCapture(event.pointerId);
      pointers.set(event.pointerId, place(event));
      this.tap = pointers.size === 1 ? place(event) : null;
      viewer.regions.begin(pointers.size === 1 && viewer.toTissue(...place(event)));
    };
    canvas.onpointermove = (event) => {
      const [before, now] = [pointers.get(event.pointerId), place(event)];
      if (!before) return this.hover(event, now);
      const other = [...pointers.values()].find((point) => point !== before);
      pointers.set(event.pointerId, now);
      if (this.tap && apart(this.tap, now) > TAP_PIXELS * viewer.density) this.tap = null;
      if (other) {
        const [from, to] = [middle(before, other), middle(now, other)];
        viewer.pan(to[0] - from[0], to[1] - from[1]);
        viewer.zoom(apart(now, other) / apart(before, other), ...to);
      } else if (viewer.regions.path) viewer.regions.extend(viewer.toTissue(...now));
      else if (event.pointerType !== "touch") viewer.pan(now[0] - before[0], now[1] - before[1]);
    };
    canvas.onpointerup = (event) => {
      pointers.delete(event.pointerId);
      if (viewer.regions.path) viewer.regions.extend(viewer.toTissue(...place(event)));
      viewer.regions.finish();
      if (this.tap) this.hover(event, this.tap);
    };
    canvas.onpointercancel = (event) => {
      pointers.delete(event.pointerId);
      viewer.regions.begin(null);
    };
    canvas.addEventListener("touchmove", (event) => event.touches.length > 1 && event.preventDefault(), {
      passive: false,
    });
    canvas.onpointerleave = (event) => event.pointerType !== "touch" && viewer.point(null);
    canvas.ondblclick = (event) => viewer.zoom(event.shiftKey ? 0.5 : 2, ...place(event));
    // The wheel scrolls the page until the map has focus.
    canvas.onwheel = (event) => {
      if (document.activeElement !== canvas && !event.ctrlKey) return;
      event.preventDefault();
      viewer.zoom(Math.exp(-Math.max(-120, Math.min(120, event.deltaY)) / 300), ...place(event));
    };
    canvas.onkeydown = (event) => {
      const step = { ArrowLeft: [60, 0], ArrowRight: [-60, 0], ArrowUp: [0, 60], ArrowDown: [0, -60] }[event.key];
      const factor = { "+": 1.6, "=": 1.6, "-": 1 / 1.6 }[event.key];
      if (event.ctrlKey || event.metaKey || !(step || factor)) return;
      event.preventDefault();
      if (step) viewer.pan(...step);
      else viewer.zoom(factor);
    };
  }

  hover(event, point) {
    const { viewer } = this;
    const slack = (3 * viewer.density) / viewer.camera.zoom;
    const found = this.tissue.rowAt(...viewer.toTissue(...point), viewer.sections, slack);
    viewer.point(found);
    if (!found) return;
    showTip(event);
    busy(this.root, async () => {
      const lines = await this.describe(found);
      if (showTip.latest === event) showTip(event, ...lines);
    });
  }

  /** The row's values in both maps, its other large values in this one, and its labels. */
  async describe({ row, section }) {
    const { tissue, viewer } = this;
    const read = async (layer) => ({ layer, value: (await tissue.stored(layer))[row] });
    const shown = viewer.shownPanes.map((pane) => pane.layer).filter(Boolean);
    const related = this.layer && !this.layer.gene ? this.layer.map.layers.filter((layer) => !layer.names) : [];
    const largest = (await Promise.all(related.map(read)))
      .filter(({ layer, value }) => (layer.share ? value >= 0.005 : !Number.isNaN(value)))
      .sort((one, other) => Math.abs(other.value) - Math.abs(one.value))
      .slice(0, MOST_TIP_LINES);
    const labels = tissue.labellings.filter(({ map }) => !map.composition && !map.level).slice(0, MOST_TIP_LINES);
    const layers = new Set([...largest.map(({ layer }) => layer), ...shown, ...labels]);
    const told = (await Promise.all([...layers].map(read))).filter(
      ({ layer, value }) => shown.includes(layer) || !Number.isNaN(value),
    );
    let hasIntervals = false;
    const lines = told.map(async ({ layer, value }) => {
      const ends = await Promise.all(
        (value >= 0 ? (layer.interval ?? []) : []).map((end) => tissue.blobs.numbers(end)),
      );
      const interval = ends
        .map((end) => formatValue(end[row], layer, 2))
        .join("–")
        .replace("%–", "–");
      const isCount = layer.gene && layer.unit !== "Intensity" && value >= 0;
      const text = (isCount ? counted(value, "count") : formatValue(value, layer)) + (interval && ` (${interval})`);
      hasIntervals ||= Boolean(interval);
      const name = element("span", {}, withVerdict(layer.name, layer.verdict));
      return element("div", { className: layer === this.layer ? "shown" : "" }, name, element("span", {}, text));
    });
    const small = (text) => element("div", { className: "small" }, text);
    const where = [(await tissue.ids())[row], tissue.sections.length > 1 && withVerdict(section.name, section.verdict)];
    const described = await Promise.all(lines);
    const footnote = hasIntervals ? [small("In brackets: the likely range (90% interval)")] : [];
    return [small(where.filter(Boolean).join(" · ")), ...described, ...footnote];
  }
}
