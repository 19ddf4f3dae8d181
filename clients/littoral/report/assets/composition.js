const MOST_COMPOSITION_COLUMNS = 40;

/** The table of what the drawn regions, and any labelling's labels, hold. */
class Composition {
  constructor(root, viewer) {
    Object.assign(this, { root, viewer, tissue: viewer.tissue });
    const { of, by } = (this.controls = controlsOf(root));
    const { labellings } = this.tissue;
    const titleOf = (layer) => (layer.map.composition ? "Cell states" : layer.map.title);
    of.append(...labellings.map((layer, at) => new Option(titleOf(layer), at)));
    by.append(
      new Option("Drawn regions only", -1),
      ...labellings.map((layer, at) => new Option(layer.map.composition ? layer.name : layer.map.title, at)),
    );
    if (this.tissue.sections.length > 1) by.append(new Option("Section", "section"));
    of.parentElement.hidden = by.parentElement.hidden = !labellings.length;
    of.onchange = by.onchange = () => busy(root, () => this.write());
  }

  /** The table's rows: everything in view, each drawn region, and each label or section. */
  async groups() {
    const { tissue, viewer } = this;
    const everything = tissue.rowsOf(viewer.sections);
    const groups = [{ heading: [element("b", {}, viewer.sectionsName(true))], rows: everything }];
    for (const region of viewer.regions.drawn) {
      const heading = [viewer.regions.nameOf(region), element("small", {}, viewer.regions.facts(region))];
      groups.push({ heading, rows: region.rows, region });
    }
    const by = tissue.labellings[this.controls.by.value];
    if (this.controls.by.value === "section") {
      groups.push(
        ...tissue.sections.map((part) => ({
          heading: [withVerdict(part.name, part.verdict)],
          rows: tissue.rowsOf([part]),
        })),
      );
    } else if (by) {
      const values = await tissue.stored(by);
      const [members, rest] = [by.names.map(() => []), []];
      for (const row of everything) (members[values[row]] ?? rest).push(row);
      const labelled = keyOf(by).items.map((item, code) => ({
        heading: [swatch(item), item.name],
        rows: members[code],
      }));
      groups.push(...[...labelled, { heading: ["No label"], rows: rest }].filter(({ rows }) => rows.length));
    }
    return groups;
  }

  async write() {
    const { tissue } = this;
    const turn = (this.turn = {});
    const layer = tissue.labellings[this.controls.of.value];
    const items = layer ? keyOf(layer).items.slice(0, MOST_COMPOSITION_COLUMNS) : [];
    const rows = (await this.groups()).map(async ({ heading, rows, region }) => {
      const shares = layer ? await tissue.composition(layer, rows) : [];
      const known = layer ? await tissue.countKnown(layer, rows) : rows.length;
      const pieces = shares.map((share, at) =>
        element("i", { style: `flex: ${share || 0}; background: ${layer.colours[at]}` }),
      );
      const shade = (share) => `background: rgb(11 93 122 / ${0.45 * Math.sqrt(share || 0) * (share >= 0.005)})`;
      const title =
        known < rows.length ? `The shares leave out ${counted(rows.length - known, tissue.noun)} with no label` : "";
      return element(
        "tr",
        { className: region ? "drawn" : "" },
        element("th", { scope: "row" }, element("div", {}, ...heading)),
        element("td", { className: "n", title }, partOf(known, rows.length)),
        element("td", {}, element("div", { className: "stack" }, ...pieces)),
        ...items.map((_, at) => element("td", { className: "n", style: shade(shares[at]) }, percent(shares[at]))),
      );
    });
    const body = await Promise.all(rows);
    if (this.turn !== turn) return;
    const noun = `${tissue.noun[0].toUpperCase()}${tissue.noun.slice(1)}s`;
    const headings = [
      [""],
      [layer ? `${noun} counted` : noun],
      [layer ? tissue.unitOf(layer) : ""],
      ...items.map((item) => [swatch(item), item.name]),
    ];
    const cells = headings.map((parts, at) => element("th", { className: at === 1 || at > 2 ? "n" : "" }, ...parts));
    this.root.querySelector("thead").replaceChildren(element("tr", {}, ...cells));
    this.root.querySelector("tbody").replaceChildren(...body);
    const isInMicrons = this.viewer.regions.drawn.some(({ parts }) => parts.some(({ section }) => !section.hasPixels));
    this.root.querySelector(".frame").hidden = !isInMicrons;
  }
}
