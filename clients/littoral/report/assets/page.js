const MOST_GALLERY_KEYS = 40;

/** Small maps, with a section selector of their own. A click opens one in the viewer. */
class Gallery {
  constructor(figure, tissue, viewer) {
    Object.assign(this, {
      figure,
      tissue,
      root: figure.querySelector(".gallery"),
      section: figure.querySelector("select"),
    });
    const map = (this.map = tissue.maps[this.root.dataset.map]);
    const only = JSON.parse(this.root.dataset.only);
    const named = only
      ? only.map(([name, owner]) => [map.layers.find((layer) => layer.name === name), owner])
      : map.layers.map((layer) => [layer]);
    if (only) map.first = only[0][0];
    this.cards = named
      .filter(([layer]) => layer)
      .map(([layer, owner]) => {
        const [canvas, key] = [element("canvas"), keyOf(layer)];
        key.items.splice(MOST_GALLERY_KEYS);
        if (key.scale && named.length > 1) key.scale.label = "";
        const name = element(
          "b",
          { hidden: named.length === 1 && !only },
          layer.name,
          owner ? element("small", {}, ` ${owner}`) : "",
        );
        const onclick = () => viewer.reveal(layer, this.section.value);
        const parts = [
          element("span", { className: "name" }, name, flag(layer.verdict, layer.caution)),
          canvas,
          element("span", { className: "key" }, ...keyElements(key)),
        ];
        this.root.append(element("button", { onclick, title: layer.name }, ...parts));
        return { canvas, layer, key, owner };
      });
    this.section.append(...sectionOptions(tissue.sections));
    this.section.hidden = tissue.sections.length === 1;
    this.section.onchange = () => this.paint();
    onSave(figure, (format) => this.save(format));
    this.layOut();
  }

  get sections() {
    const chosen = this.tissue.sections[this.section.value];
    return chosen ? [chosen] : this.tissue.sections;
  }

  scene(cssWidth, density) {
    const { tissue, sections } = this;
    const [left, top, right, bottom] = bounds(sections);
    const [width, names] = [Math.round(cssWidth * density), sections.length > 1 ? 14 * density : 0];
    const height = Math.round(width * Math.max(0.25, Math.min(1.3, (bottom - top) / (right - left)))) + names;
    const camera = frame(sections, width, height - names, 1);
    return { tissue, sections, camera: { ...camera, y: camera.y - names / 2 / camera.zoom }, width, height, density };
  }

  layOut() {
    this.root.style.setProperty("--least", this.sections.length > 2 ? "300px" : "190px");
    const scene = this.scene(Math.max(220, Math.min(460, this.cards[0].canvas.clientWidth)), 1.5);
    for (const { canvas } of this.cards) Object.assign(canvas, { width: scene.width, height: scene.height });
    return scene;
  }

  async paintCard(canvas, layer, scene, raster) {
    const values = await this.tissue.values(layer);
    paintRows(canvas, raster, rowColours(layer, values, scene.sections));
    paintBlanks(canvas.getContext("2d"), scene, layer, values, 9.5 * scene.density);
    paintNames(canvas.getContext("2d"), scene, 9.5 * scene.density);
    return canvas;
  }

  paint() {
    const turn = (this.turn = {});
    return busy(this.figure, async () => {
      const scene = this.layOut();
      const raster = rasterise(scene, this.map.tiled ? "tiles" : "dots");
      for (const { canvas, layer } of this.cards) {
        await this.tissue.stored(layer);
        if (this.turn !== turn) return;
        await this.paintCard(canvas, layer, scene, raster);
      }
    });
  }

  async save(format) {
    const isAlone = this.cards.length === 1;
    const width = isAlone ? 640 : this.sections.length > 2 ? 320 : 235;
    const scene = this.scene(width, SAVED_DENSITY);
    const raster = rasterise(scene, this.map.tiled ? "tiles" : "dots");
    const [panels, keys] = [[], []];
    for (const { layer, key, owner } of this.cards) {
      const picture = mapPart(await this.paintCard(element("canvas"), layer, scene, raster), scene);
      const name = !isAlone && textPart(withVerdict(layer.name, layer.verdict ?? owner), 12, 700);
      panels.push(
        flow(
          [name, picture, key.scale ? keyPart(key, width) : { node: svgNode("g", {}), width: 0, height: 15.6 }],
          0,
          3,
        ),
      );
      if (!key.scale) keys.push({ ...keyOf(layer), title: isAlone ? "" : layer.name });
    }
    const where = this.sections.length < this.tissue.sections.length ? `, ${this.section.selectedOptions[0].text}` : "";
    const [title, caption] = ["h3", "figcaption"].map((part) => this.figure.querySelector(part)?.textContent ?? "");
    return saveFigure(format, title + where, panels, keys, caption);
  }
}

function makeChart(figure) {
  const key = JSON.parse(figure.dataset.key);
  figure.querySelector(".key").append(...keyElements(key));
  const [title, caption] = ["h3", "figcaption"].map((part) => figure.querySelector(part).textContent);
  const panels = [...figure.querySelectorAll("svg")];
  onSave(figure, (format) => saveFigure(format, title, panels.map(chartPart), [key], caption));
  for (const svg of panels) {
    svg.onpointermove = svg.onpointerup = (event) =>
      showTip(event, ...(event.target.dataset.tip ? [event.target.dataset.tip] : []));
    svg.onpointerleave = (event) => event.pointerType !== "touch" && hideTip();
  }
}

/** A name in the verdict opens its section, its state's map, or its label. */
function linkVerdict(article, tissue, viewer) {
  for (const name of article.querySelectorAll(".verdict [data-kind]")) {
    const [kind, text] = [name.dataset.kind, name.textContent];
    const section = kind === "section" ? tissue.sections.findIndex((part) => part.name === text) : -1;
    const state =
      kind === "state" &&
      stateLayer(
        tissue.maps.find((map) => map.composition),
        text,
      );
    const labelling = tissue.labellings.find((layer) => layer.map.source === kind && layer.names.includes(text));
    const onclick = async () => {
      viewer.reveal(state || labelling, section);
      if (labelling) await viewer.toggle(null).then(() => viewer.toggle(labelling, labelling.names.indexOf(text)));
    };
    if (section >= 0 || state || labelling)
      name.replaceChildren(element("button", { className: "link", onclick }, text));
  }
}

/** Where the browser withholds the clipboard, the text is left selected for the reader to copy. */
function makeCopyButton(button) {
  const source = button.closest("section").querySelector(button.dataset.copies);
  button.onclick = async () => {
    const text = [...source.children].map((part) => part.textContent.trim()).join(source.matches("ol") ? "\n" : "\n\n");
    try {
      await navigator.clipboard.writeText(text);
      button.textContent = "Copied";
    } catch {
      getSelection().selectAllChildren(source);
      button.textContent = "Selected: copy it now";
    }
    setTimeout(() => (button.textContent = "Copy"), 3000);
  };
}

async function makeArticle(article) {
  const blobs = new Blobs(article);
  const tissue = article.querySelector(".map-data") && new Tissue(article, blobs);
  let viewer;
  const genes = new Map(tissue?.genes?.layers.map((layer) => [layer.name, layer]));
  const geneLink = (name) =>
    genes.has(name)
      ? element("button", { className: "link", onclick: () => viewer.reveal(genes.get(name)) }, name)
      : name;
  for (const table of article.querySelectorAll(".table")) makeTable(table, blobs, geneLink);
  article.querySelectorAll("figure[data-key]").forEach(makeChart);
  article.querySelectorAll("[data-copies]").forEach(makeCopyButton);
  if (!tissue) return;
  await tissue.load();
  viewer = new Viewer(article.querySelector(".viewer"), tissue);
  const galleries = [...article.querySelectorAll(".gallery")].map(
    (root) => new Gallery(root.closest("figure"), tissue, viewer),
  );
  linkVerdict(article, tissue, viewer);
  await viewer.start();
  for (const gallery of galleries) await gallery.paint();
}

function makeContents() {
  const nav = document.querySelector("nav");
  const links = [...document.querySelectorAll("section")].map((section, at) => {
    section.id = `part-${at}`;
    return [section, element("a", { href: `#${section.id}` }, section.querySelector("h2").textContent)];
  });
  const hasSeveral = document.querySelectorAll("article").length > 1;
  for (const [section, link] of links) {
    const heading = hasSeveral && section.previousElementSibling.querySelector("h1");
    nav.append(...(heading ? [element("b", {}, heading.textContent)] : []), link);
  }
  const mark = () => {
    const [, here] = links.findLast(([section]) => section.getBoundingClientRect().top < innerHeight / 3) ?? links[0];
    // On a narrow screen the contents are a strip that scrolls sideways.
    if (!here.matches(".here")) nav.scrollLeft = here.offsetLeft - nav.clientWidth / 3;
    for (const [, link] of links) link.classList.toggle("here", link === here);
  };
  addEventListener("scroll", mark, { passive: true });
  mark();
}

makeContents();
for (const name of ["scroll", "pointerdown"]) addEventListener(name, hideTip, { capture: true, passive: true });
for (const article of document.querySelectorAll("article")) busy(article, () => makeArticle(article));
