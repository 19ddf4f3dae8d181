/** One data set's positions and layers. */
class Tissue {
  constructor(article, blobs) {
    this.data = JSON.parse(article.querySelector(".map-data").textContent);
    Object.assign(this, { blobs, sections: this.data.sections, maps: this.data.maps, noun: article.dataset.noun });
    for (const map of this.maps) for (const layer of map.layers) layer.map = map;
    this.genes = this.maps.find((map) => map.depth);
    this.labellings = this.maps
      .filter((map) => map.layers[0].names && !map.aside && !map.tiled)
      .map((map) => map.layers[0]);
  }

  async load() {
    [this.x, this.y] = await Promise.all([this.blobs.numbers(this.data.x), this.blobs.numbers(this.data.y)]);
    for (const picture of this.sections.flatMap((section) => section.pictures)) {
      picture.element = Object.assign(new Image(), { src: picture.source });
      await picture.element.decode();
    }
    this.choosePicture();
    if (this.data.outlines) {
      const { vertices, steps, units } = this.data.outlines;
      const bytes = await this.blobs.inflate(steps);
      this.cells = { vertices, steps: new Int8Array(bytes.buffer), units: await this.blobs.numbers(units) };
    }
  }

  get pictureNames() {
    return [...new Set(this.sections.flatMap((section) => section.pictures.map(({ name }) => name)))];
  }

  /** A section that lacks it shows its own first. */
  choosePicture(name) {
    for (const section of this.sections) {
      section.image = section.pictures.find((picture) => picture.name === name) ?? section.pictures[0];
    }
  }

  /** A layer's values as they were measured or estimated. */
  stored(layer) {
    return this.blobs.numbers(layer.values);
  }

  /** As they are coloured: a gene's counts are scaled to the median depth, and logged. */
  async values(layer) {
    const values = await this.stored(layer);
    if (!layer.gene || layer.unit === "Intensity") return values;
    const totals = await this.blobs.numbers(layer.map.depth.totals);
    return values.map((count, row) => Math.log1p((count * layer.map.depth.median) / totals[row]));
  }

  ids() {
    return this.blobs.text(this.data.ids, (text) => text.split("\0"));
  }

  rowsOf(sections) {
    const rows = new Uint32Array(sections.reduce((sum, { start, stop }) => sum + stop - start, 0));
    let at = 0;
    for (const { start, stop } of sections) for (let row = start; row < stop; row++) rows[at++] = row;
    return rows;
  }

  /** The row under a point, with its section, or null. */
  rowAt(x, y, sections, slack) {
    let found = null;
    let least = Infinity;
    for (const section of sections) {
      const reach = Math.max(section.radius, 0.7 * section.spacing, slack) ** 2;
      for (let row = section.start; row < section.stop; row++) {
        const square = (this.x[row] - x) ** 2 + (this.y[row] - y) ** 2;
        if (square < reach && square < least) [found, least] = [{ row, section }, square];
      }
    }
    return found;
  }

  /** Each label's share of those rows that have one; for the most abundant state, each state's mean share of cells. */
  async composition(layer, rows) {
    if (layer.map.composition) {
      const states = layer.names.map((name) => stateLayer(layer.map, name));
      return Promise.all(states.map((state) => (state ? this.mean(state, rows) : NaN)));
    }
    const values = await this.stored(layer);
    const counts = layer.names.map(() => 0);
    for (const row of rows) if (values[row] >= 0) counts[values[row]]++;
    const total = counts.reduce((sum, count) => sum + count, 0);
    return counts.map((count) => count / total);
  }

  /** How many of the rows have a label or a value, and so count in a share or a mean. */
  async countKnown(layer, rows) {
    const values = await this.values(layer);
    return rows.reduce((count, row) => count + !Number.isNaN(values[row]), 0);
  }

  async mean(layer, rows) {
    const values = await this.values(layer);
    let [sum, count] = [0, 0];
    for (const row of rows) {
      if (Number.isNaN(values[row])) continue;
      sum += values[row];
      count++;
    }
    return sum / count;
  }

  /** What a composition of this layer counts. */
  unitOf(layer) {
    return layer.map.composition ? "Mean share of cells" : `Share of ${this.noun}s`;
  }
}

/** One state's shares, in the map of all states. */
function stateLayer(map, name) {
  return map?.layers.find((layer) => layer.name === name && !layer.names);
}
