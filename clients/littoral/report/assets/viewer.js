// When painting takes longer than this, a gesture moves the last raster, and repaints when it ends.
const FRAME_MILLISECONDS = 12;
const SETTLE_MILLISECONDS = 120;
const MOST_STRUCTURES_IN_KEY = 12;

/** Two maps that share a section, a camera, outlines, a highlight and the reader's regions. */
class Viewer {
  constructor(root, tissue) {
    Object.assign(this, { root, tissue, outlines: element("canvas") });
    this.controls = controlsOf(root.querySelector(".controls"));
    this.panes = [...root.querySelectorAll(".pane")].map((pane) => new Pane(pane, this));
    this.regions = new Regions(root.querySelector(".drawing-bar"), this);
    this.composition = new Composition(root.querySelector(".composition"), this);
    const { section, outline, opacity, image, picture, both, fit } = this.controls;
    section.append(...sectionOptions(tissue.sections));
    section.parentElement.hidden = tissue.sections.length === 1;
    outline.append(new Option("None", -1), ...tissue.labellings.map(({ name }, at) => new Option(name, at)));
    outline.parentElement.hidden = !tissue.labellings.length;
    image.parentElement.hidden = opacity.parentElement.hidden = !tissue.sections.some((part) => part.image);
    picture.append(...tissue.pictureNames.map((name) => new Option(name)));
    picture.hidden = picture.length < 1 + (tissue.pictureNames[0] === "Tissue");
    picture.onchange = () => {
      tissue.choosePicture(tissue.pictureNames[picture.selectedIndex]);
      this.compose();
    };
    section.onchange = () => this.showSection(section.value);
    outline.onchange = () => this.outlineBy(tissue.labellings[outline.value]);
    opacity.oninput = () => this.compose();
    image.onchange = () => this.refresh();
    both.onchange = () => {
      this.panes[1].root.hidden = !both.checked;
      this.resize();
      this.refresh();
    };
    fit.onclick = () => {
      this.fit();
      this.paint();
    };
    this.controls.in.onclick = () => this.zoom(1.6);
    this.controls.out.onclick = () => this.zoom(1 / 1.6);
  }

  /** The main result on the left. On the right, the data's own labels, or else the next labelling, or else a gene. */
  async start() {
    const { maps, labellings, genes } = this.tissue;
    const first = maps.find((map) => map.opens) ?? maps[0];
    const others = labellings.filter(({ map, names }) => map !== first && names.length > 1).map(({ map }) => map);
    const beside = others.find((map) => map.opens) ?? others.find((map) => map.own) ?? others[0];
    const indexOf = (map) => labellings.indexOf(map?.layers[0]);
    this.composition.controls.of.value = Math.max(0, indexOf(first));
    this.composition.controls.by.value = indexOf(beside);
    this.resize();
    await Promise.all([this.panes[0].showMap(first), this.panes[1].showMap(beside ?? genes ?? maps.at(-1))]);
    const outlined = labellings.findIndex(({ map }) => map.outlined);
    if (outlined >= 0) await this.outlineBy(labellings[(this.controls.outline.value = outlined)]);
    new ResizeObserver(() => this.resize() && this.paint()).observe(this.panes[0].canvas);
  }

  get sections() {
    const chosen = this.tissue.sections[this.controls.section.value];
    return chosen ? [chosen] : this.tissue.sections;
  }

  get shownPanes() {
    return this.panes.filter((pane) => !pane.root.hidden);
  }

  get hasImages() {
    return this.controls.image.checked;
  }

  get scene() {
    const { tissue, sections, camera, width, height, density, hasImages } = this;
    return { tissue, sections, camera, width, height, density, hasImages, hasOutlines: Boolean(this.outline) };
  }

  sectionsName(isHeading = false) {
    if (this.tissue.sections.length === 1) return isHeading ? "Whole section" : "the section";
    return this.sections.length === 1 ? this.sections[0].name : isHeading ? "All sections" : "all sections";
  }

  showSection(number) {
    this.controls.section.value = number;
    if (!this.regions.inView().includes(this.regions.active)) this.regions.active = null;
    this.fit();
    return this.refresh();
  }

  /** From elsewhere in the page. The left map stays, and so does the section unless another is given. */
  reveal(layer, section = -1) {
    if (section >= 0 && String(section) !== this.controls.section.value) this.showSection(section);
    const pane = layer && this.showBeside(this.panes[0], layer);
    this.root.scrollIntoView();
    pane?.canvas.scrollIntoView({ block: "nearest" });
  }

  /** Returns the map that shows the layer, which is the other one unless `kept` already does. */
  showBeside(kept, layer) {
    if (kept.layer === layer) return kept;
    const other = this.panes.find((pane) => pane !== kept);
    if (other.root.hidden) this.controls.both.click();
    other.show(layer);
    return other;
  }

  outlineBy(layer) {
    return busy(this.root, async () => {
      this.outline = layer && { layer, values: await this.tissue.stored(layer), codes: new Set() };
      await this.refresh();
    });
  }

  /** A highlight holds in both maps, whatever they show, until it is cleared. */
  toggle(layer, code) {
    return busy(this.root, async () => {
      const codes = this.highlight?.layer === layer ? this.highlight.codes : new Set();
      if (!codes.delete(code) && code !== undefined) codes.add(code);
      const values = codes.size ? await this.tissue.stored(layer) : null;
      this.highlight = values && { layer, codes };
      this.chosen = values && Uint8Array.from(values, (value) => codes.has(value));
      await this.refresh();
    });
  }

  highlightedNames() {
    return [...this.highlight.codes].map((code) => this.highlight.layer.names[code]).join(" + ");
  }

  /** The rows that a layer's key sums up: the chosen region, or else what is highlighted, or else all in view. */
  scope(layer) {
    const { active } = this.regions;
    const rows = active?.rows ?? this.tissue.rowsOf(this.sections);
    const where = active ? this.regions.nameOf(active) : this.sectionsName();
    const isNarrowed = this.highlight && this.highlight.layer !== layer;
    const kept = isNarrowed ? rows.filter((row) => this.chosen[row]) : rows;
    const isWhole = !active && this.tissue.sections.length === 1;
    const name = !isNarrowed ? where : isWhole ? this.highlightedNames() : `${this.highlightedNames()}, ${where}`;
    return { rows: kept, name };
  }

  /** After any change to what is shown. */
  refresh() {
    this.point(null);
    for (const pane of this.shownPanes) pane.recolour();
    this.paint();
    return this.writeTexts();
  }

  /** After a change to the regions alone, which leaves the rows as they are painted. */
  refreshRegions() {
    this.compose();
    return this.writeTexts();
  }

  writeTexts() {
    return busy(this.root, async () => {
      this.writeStatus();
      await Promise.all([...this.shownPanes.map((pane) => pane.writeKey()), this.composition.write()]);
    });
  }

  /** Above the maps, cautions on the whole result and on the section. Below, what is highlighted, and the outlines' key. */
  writeStatus() {
    const { highlight, outline, regions } = this;
    const chip = (text, onclick) => element("button", { className: "chip", onclick }, text, " ×");
    const cautions = this.cautions().map((text) => element("span", { className: "caution" }, text));
    this.root.querySelector(".status.above").replaceChildren(...cautions);
    const parts = [];
    if (highlight) parts.push(chip(`Highlighting ${this.highlightedNames()}`, () => this.toggle(null)));
    if (regions.active) {
      const leave = () => {
        regions.active = null;
        this.refresh();
      };
      parts.push(chip(`Keys sum up ${regions.nameOf(regions.active)}`, leave));
    }
    if (outline) {
      const present = this.codesInView(outline.values);
      const buttons = keyOf(outline.layer, true).items.flatMap((item, code) => {
        const onclick = () => {
          if (!outline.codes.delete(code)) outline.codes.add(code);
          this.refresh();
        };
        const className = this.isOutlined(code) ? "" : "off";
        return present.has(code) ? [element("button", { className, onclick }, swatch(item), item.name)] : [];
      });
      const isCrowded = outline.layer.map.outlined && buttons.length > MOST_STRUCTURES_IN_KEY;
      parts.push(element("b", {}, "Outlines"), ...(isCrowded ? [`${buttons.length} structures`] : buttons));
    }
    this.root.querySelector(".status.below").replaceChildren(...parts);
  }

  cautions() {
    return [...this.tissue.data.cautions, this.sections.length === 1 && this.sections[0].caution].filter(Boolean);
  }

  /** Says whether the size changed. The same stretch of tissue stays in view. */
  resize() {
    const { clientWidth, clientHeight } = this.panes[0].canvas;
    this.density = Math.min(2, devicePixelRatio);
    const [width, height] = [clientWidth, clientHeight].map((side) => Math.max(1, Math.round(side * this.density)));
    if (width === this.width && height === this.height) return false;
    const [camera, closeness] = [this.camera, this.camera?.zoom / this.fitted];
    for (const each of [this, ...this.panes.map((pane) => pane.canvas)]) Object.assign(each, { width, height });
    this.fit();
    if (camera) this.camera = { ...camera, zoom: this.fitted * closeness };
    return true;
  }

  fit() {
    this.camera = frame(this.sections, this.width, Math.max(1, this.height - 30 * this.density));
    this.fitted = this.camera.zoom;
  }

  /** Keeps what lies under the given pixel in its place. */
  zoom(factor, across = this.width / 2, down = this.height / 2) {
    const closest = Math.max(this.fitted * 2, 400 / Math.min(...this.sections.map((part) => part.spacing)));
    const [x, y] = this.toTissue(across, down);
    this.camera.zoom = Math.max(this.fitted / 4, Math.min(closest, this.camera.zoom * factor));
    const [newAcross, newDown] = toCanvas(this.scene, x, y);
    this.pan(across - newAcross, down - newDown);
  }

  pan(across, down) {
    this.camera.x -= across / this.camera.zoom;
    this.camera.y -= down / this.camera.zoom;
    this.point(null);
    cancelAnimationFrame(this.nextFrame);
    clearTimeout(this.settling);
    const isQuick = this.milliseconds < FRAME_MILLISECONDS;
    this.nextFrame = requestAnimationFrame(() => (isQuick ? this.paint() : this.compose()));
    if (!isQuick) this.settling = setTimeout(() => this.paint(), SETTLE_MILLISECONDS);
    this.panes[0].canvas.setAttribute("aria-busy", true);
  }

  toTissue(across, down) {
    const { x, y, zoom } = this.camera;
    return [x + (across - this.width / 2) / zoom, y + (down - this.height / 2) / zoom];
  }

  /** Rings the row under the pointer in both maps. With no row, the tooltip goes too. */
  point(found) {
    if (!found) hideTip();
    const [x, y] = found ? toCanvas(this.scene, this.tissue.x[found.row], this.tissue.y[found.row]) : [];
    for (const ring of this.root.querySelectorAll(".ring")) {
      ring.hidden = !found;
      if (!found) continue;
      // The ring's own line, of 2 pixels, lies just outside the dot.
      const size = Math.max(10, (2 * dotRadius(found.section, this.scene)) / this.density + 4);
      ring.style = `left: ${x / this.density}px; top: ${y / this.density}px; width: ${size}px; height: ${size}px`;
    }
  }

  paint() {
    const [began, { scene }, rasters] = [performance.now(), this, {}];
    for (const { rows, shape, colours } of this.shownPanes.filter((pane) => pane.colours)) {
      if (showsCells(scene, shape)) paintCells(rows, scene, colours);
      else paintRows(rows, (rasters[shape] ??= rasterise(scene, shape)), colours);
    }
    this.paintOutlines(this.outlines, scene);
    this.milliseconds = performance.now() - began;
    this.painted = { ...this.camera };
    this.panes[0].canvas.setAttribute("aria-busy", false);
    this.compose();
  }

  /** Those chosen in the key; or else all but the grey ones, which mean "unknown". */
  isOutlined(code) {
    const { layer, codes } = this.outline;
    return codes.size ? codes.has(code) : layer.colours[code] !== GREY;
  }

  paintOutlines(canvas, scene) {
    if (!this.outline) return null;
    const { layer, values } = this.outline;
    const colours = layer.colours.map((colour, code) => (this.isOutlined(code) ? packed(colour) : HIDDEN));
    return paintOutlines(canvas, scene, values, colours);
  }

  compose() {
    for (const pane of this.shownPanes) {
      pane.compose(pane.canvas, this.scene, this.painted, pane.rows, this.outline && this.outlines);
      pane.writeScaleBar(this.scene);
    }
  }

  /** The tissue that is in view, without the empty canvas around it. */
  sceneToSave() {
    const margin = (20 * this.density) / this.camera.zoom;
    const [own, seen] = [bounds(this.sections), [...this.toTissue(0, 0), ...this.toTissue(this.width, this.height)]];
    const cut = seen.map((end, at) => (at < 2 ? Math.max(end, own[at] - margin) : Math.min(end, own[at] + margin)));
    const [left, top, right, bottom] = cut[0] < cut[2] && cut[1] < cut[3] ? cut : seen;
    const zoom = (SAVED_DENSITY * 640) / Math.max(right - left, bottom - top);
    const [width, height] = [right - left, bottom - top].map((side) => Math.max(1, Math.round(side * zoom)));
    return {
      ...this.scene,
      camera: { x: (left + right) / 2, y: (top + bottom) / 2, zoom },
      width,
      height,
      density: SAVED_DENSITY,
    };
  }

  codesInView(values) {
    const present = new Set();
    for (const row of this.tissue.rowsOf(this.sections)) present.add(values[row]);
    return present;
  }

  /** Without the labels that these sections lack, or that are not drawn. */
  keyToSave(layer, values, isOutline = false) {
    const key = keyOf(layer, isOutline);
    const present = layer.names && this.codesInView(values);
    const isChosen = (code) => this.highlight?.layer !== layer || this.highlight.codes.has(code);
    const items = key.items.filter(
      (_, code) => present.has(code) && (isOutline ? this.isOutlined(code) : isChosen(code)),
    );
    return { ...key, items, title: isOutline ? "Outlines" : "" };
  }
}

function sectionOptions(sections) {
  const each = sections.map(({ name, verdict }, at) => new Option(withVerdict(name, verdict), at));
  return sections.length > 1 ? [new Option("All sections", -1), ...each] : each;
}
