// In CSS pixels: the lasso takes a new corner after moving this far.
const LASSO_STEP = 3;
// A second click this soon is half of a double click, and finds the next region's button under it.
const DOUBLE_CLICK_MILLISECONDS = 600;

/** The regions that the reader draws, and the bar above the maps that names, removes and saves them. */
class Regions {
  constructor(root, viewer) {
    // `history` holds each state of the regions with their names, and `now` is the one shown.
    Object.assign(this, { root, viewer, tissue: viewer.tissue, history: [new Map()], now: 0, made: 0 });
    const { lasso, undo, redo, geojson } = (this.controls = controlsOf(root));
    lasso.onclick = () => {
      this.hasLasso = !this.hasLasso;
      lasso.setAttribute("aria-pressed", this.hasLasso);
      viewer.root.classList.toggle("drawing", this.hasLasso);
      if (this.hasLasso) viewer.root.querySelector(".stage").scrollIntoView({ block: "nearest" });
      this.writeBar();
    };
    undo.onclick = () => this.travel(-1);
    redo.onclick = () => this.travel(1);
    geojson.onclick = () => this.save();
    // Of several viewers in a page, the keys go to the one last touched.
    for (const name of ["pointerdown", "focusin"]) viewer.root.addEventListener(name, () => (Regions.latest = this));
    addEventListener("keydown", (event) => {
      if (Regions.latest !== this) return;
      if (event.key === "Escape") this.begin(null);
      const step = { z: event.shiftKey ? 1 : -1, y: 1 }[event.key?.toLowerCase()];
      // A text field undoes its own typing.
      if (!step || !(event.ctrlKey || event.metaKey) || event.target.matches(".drawn input, [type=search]")) return;
      event.preventDefault();
      this.travel(step);
    });
    addEventListener("beforeunload", (event) => this.names !== this.saved && this.names.size && event.preventDefault());
    this.writeBar();
  }

  get names() {
    return this.history[this.now];
  }

  get drawn() {
    return [...this.names.keys()];
  }

  /** A region whose name is erased goes by its number again. */
  nameOf(region) {
    return this.names.get(region).trim() || `Region ${region.number}`;
  }

  /** Makes a new state, which Undo leaves. */
  change(edit) {
    const names = new Map(this.names);
    edit(names);
    this.history.splice(++this.now, Infinity, names);
    this.typedIn = null;
  }

  travel(step) {
    if (!this.history[this.now + step]) return;
    const before = this.names;
    this.now += step;
    this.typedIn = null;
    this.show(this.drawn.find((region) => !before.has(region)) ?? this.active);
  }

  show(active) {
    this.active = this.inView().includes(active) ? active : null;
    this.writeBar();
    this.viewer.refreshRegions();
  }

  /** Starts a path if the lasso is on, or else cancels the current one. */
  begin(point) {
    const wasDrawing = this.path;
    this.path = point && this.hasLasso ? [point] : null;
    if (wasDrawing) this.viewer.compose();
  }

  /** The length of a CSS pixel in the tissue. */
  get pixel() {
    return this.viewer.density / this.viewer.camera.zoom;
  }

  extend(point) {
    if (lengthOf([this.path.at(-1), point]) < LASSO_STEP * this.pixel) return;
    this.path.push(point);
    this.viewer.compose();
  }

  finish() {
    if (!this.path) return;
    const polygons = polygonsOf(this.path, this.pixel);
    this.path = null;
    const inside = (section) => ({ section, rows: rowsInside(this.tissue, section, polygons) });
    const parts = this.viewer.sections.map(inside).filter(({ rows }) => rows.length);
    const region = parts.length && { number: ++this.made, polygons, parts, rows: parts.flatMap(({ rows }) => rows) };
    if (region) this.change((names) => names.set(region, `Region ${region.number}`));
    this.show(region);
  }

  inView() {
    return this.drawn.filter(({ parts }) => parts.some(({ section }) => this.viewer.sections.includes(section)));
  }

  /** The path being drawn is shaded, to show exactly what it will keep. */
  paint(context, scene) {
    const trace = (rings, weight) => {
      context.beginPath();
      for (const ring of rings) {
        ring.forEach((point, at) => context[at ? "lineTo" : "moveTo"](...toCanvas(scene, ...point)));
        context.closePath();
      }
      Object.assign(context, {
        lineJoin: "round",
        strokeStyle: "#ffffff",
        lineWidth: (weight + 2.5) * scene.density,
      }).stroke();
      Object.assign(context, { strokeStyle: INK, lineWidth: weight * scene.density }).stroke();
    };
    for (const region of this.inView()) {
      trace(region.polygons.flat(), region === this.active ? 2.4 : 1.4);
      const [x, y] = toCanvas(
        scene,
        ...region.polygons.flat(2).reduce((top, point) => (point[1] < top[1] ? point : top)),
      );
      paintText(context, this.nameOf(region), x, y - 5 * scene.density, 12 * scene.density);
    }
    if (!this.path) return;
    trace([this.path], 1.4);
    Object.assign(context, { fillStyle: "#1d2b3640" }).fill("nonzero");
  }

  /** Its sections and its area. */
  facts({ parts, polygons }) {
    const [{ section }] = parts;
    const sizes = polygons.flatMap((rings) => rings.map((ring, at) => Math.abs(area(ring)) * (at ? -1 : 1)));
    const size = Number(((sizes.reduce((sum, own) => sum + own) * section.length ** 2) / 1e6).toPrecision(2));
    const where = this.tissue.sections.length > 1 ? parts.map((part) => part.section.name) : [];
    return [...where, ...(section.unit === "µm" && parts.length === 1 ? [`${size} mm²`] : [])].join(", ");
  }

  writeBar() {
    const hint = `${this.hasLasso ? "Draw" : "Press Lasso, and draw"} round a region to see what it holds.`;
    const [list, editors] = [this.root.querySelector(".regions"), this.drawn.map((region) => this.editor(region))];
    list.replaceChildren(...(editors.length ? editors : [element("small", {}, hint)]));
    const shown = editors[this.drawn.indexOf(this.active)];
    if (shown) list.scrollLeft = shown.offsetLeft + shown.offsetWidth - list.clientWidth;
    this.enableButtons();
  }

  enableButtons() {
    const { undo, redo, geojson } = this.controls;
    [undo.disabled, redo.disabled, geojson.disabled] = [!this.now, !this.history[this.now + 1], !this.names.size];
  }

  editor(region) {
    const placeholder = `Region ${region.number}`;
    const name = element("input", {
      value: this.names.get(region),
      placeholder,
      ariaLabel: "The region's name",
      maxLength: 100,
    });
    name.onfocus = () => {
      this.typedIn = null;
      name.select();
      if (this.inView().includes(region)) this.active = region;
      this.viewer.refreshRegions();
    };
    // One Undo takes back a whole name.
    name.oninput = () => {
      if (this.typedIn === name) this.now--;
      this.change((names) => names.set(region, name.value));
      this.typedIn = name;
      this.enableButtons();
      this.viewer.refreshRegions();
    };
    name.onkeydown = (event) => {
      if (event.key === "Enter" && !event.isComposing) name.blur();
    };
    const onclick = (event) => {
      if (event.detail > 1 || (event.detail && event.timeStamp < this.removedAt + DOUBLE_CLICK_MILLISECONDS)) return;
      this.removedAt = event.timeStamp;
      this.change((names) => names.delete(region));
      this.show(this.active);
    };
    const remove = element("button", { className: "remove", ariaLabel: "Remove this region", onclick }, "×");
    return element("span", { className: "drawn" }, name, remove);
  }

  /** In each section's own frame: its full image's pixels, as QuPath counts. */
  save() {
    const features = this.drawn.flatMap((region) =>
      region.parts.map(({ section: { name: section, corner, toPixels } }) => {
        const place = ([x, y]) =>
          toPixels.map(([a, b, c]) => Number((a * (x - corner[0]) + b * (y - corner[1]) + c).toPrecision(14)));
        // An outer ring runs anticlockwise, and a hole clockwise.
        const closed = (ring, at) => {
          const corners = [...ring, ring[0]].map(place);
          return area(corners) < 0 === !at ? corners.reverse() : corners;
        };
        const [name, polygons] = [this.nameOf(region), region.polygons.map((rings) => rings.map(closed))];
        const [type, coordinates] = polygons.length > 1 ? ["MultiPolygon", polygons] : ["Polygon", polygons[0]];
        return {
          type: "Feature",
          geometry: { type, coordinates },
          properties: { objectType: "annotation", name, classification: { name }, section },
        };
      }),
    );
    download(
      new Blob([JSON.stringify({ type: "FeatureCollection", features })], { type: "application/geo+json" }),
      "regions",
      "geojson",
    );
    this.saved = this.names;
  }
}
