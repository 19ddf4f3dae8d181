// A ring is a list of [x, y], and a polygon is its outer ring followed by its holes, as in GeoJSON.

/** Positive or negative, by the ring's direction. */
function area(ring) {
  return edgesOf(ring).reduce((sum, [[x, y], [nextX, nextY]]) => sum + x * nextY - y * nextX, 0) / 2;
}

function edgesOf(ring) {
  return ring.map((point, at) => [point, ring[(at + 1) % ring.length]]);
}

/**
 * Everything that a freehand path winds round, which is what a canvas fills, as polygons that do not cross themselves.
 * `pixel` is the length of one pixel on the screen.
 */
function polygonsOf(path, pixel) {
  // Pointers move by whole pixels, so a path often runs exactly along itself. A nudge makes each meeting a crossing.
  const nudged = path.map(([x, y], at) => [
    x + 1e-3 * pixel * Math.sin(at * at + 1),
    y + 1e-3 * pixel * Math.sin(at ** 3),
  ]);
  const loops = loopsOf(nudged)
    .map((ring) => ({ ring, turn: Math.sign(area(ring)), size: Math.abs(area(ring)) }))
    .filter(({ size }) => size > pixel * pixel)
    .sort((one, other) => other.size - one.size);
  // Largest first, so that the loops around each one are already judged.
  const polygons = [];
  for (const [at, loop] of loops.entries()) {
    const [[ax, ay], [bx, by]] = edgesOf(loop.ring).reduce((one, other) =>
      lengthOf(other) > lengthOf(one) ? other : one,
    );
    const around = loops.slice(0, at).findLast(({ ring }) => encloses(edgesOf(ring), (ax + bx) / 2, (ay + by) / 2));
    loop.windings = (around?.windings ?? 0) + loop.turn;
    loop.polygon = around?.windings ? around.polygon : [loop.ring];
    if (!around?.windings) polygons.push(loop.polygon);
    else if (!loop.windings) loop.polygon.push(loop.ring);
  }
  return polygons;
}

function lengthOf([[ax, ay], [bx, by]]) {
  return Math.hypot(bx - ax, by - ay);
}

/** Following a ring, and turning onto the other strand at every crossing, parts it into loops that cross nothing. */
function loopsOf(ring) {
  const edges = edgesOf(ring);
  const stops = ring.map((point) => [{ point, along: 0 }]);
  for (let first = 0; first < edges.length; first++) {
    for (let second = first + 2; second < edges.length - (first === 0); second++) {
      const pair = crossing(edges[first], edges[second]);
      if (!pair) continue;
      [pair[0].twin, pair[1].twin] = [pair[1], pair[0]];
      stops[first].push(pair[0]);
      stops[second].push(pair[1]);
    }
  }
  const inOrder = stops.flatMap((own) => own.sort((one, other) => one.along - other.along));
  inOrder.forEach((stop, at) => (stop.next = inOrder[(at + 1) % inOrder.length]));
  return inOrder.flatMap((start) => {
    const loop = [];
    for (let stop = start; !stop.isTaken; stop = (stop.twin ?? stop).next) {
      stop.isTaken = true;
      loop.push(stop.point);
    }
    return loop.length > 2 ? [loop] : [];
  });
}

/** Where two edges cross, with how far along each, or null. */
function crossing(one, other) {
  const [a, b, c, d] = [one[0], one[1], other[0], other[1]];
  const turn = (b[0] - a[0]) * (d[1] - c[1]) - (b[1] - a[1]) * (d[0] - c[0]);
  const first = ((c[0] - a[0]) * (d[1] - c[1]) - (c[1] - a[1]) * (d[0] - c[0])) / turn;
  const second = ((c[0] - a[0]) * (b[1] - a[1]) - (c[1] - a[1]) * (b[0] - a[0])) / turn;
  if (!(first > 0 && first < 1 && second > 0 && second < 1)) return null;
  const point = [a[0] + first * (b[0] - a[0]), a[1] + first * (b[1] - a[1])];
  return [first, second].map((along) => ({ point, along }));
}

/** By the even–odd rule. */
function encloses(edges, x, y) {
  let isInside = false;
  for (const [[ax, ay], [bx, by]] of edges) {
    if (ay > y !== by > y && x < ax + ((y - ay) * (bx - ax)) / (by - ay)) isInside = !isInside;
  }
  return isInside;
}

/** Edges are filed by horizontal band, so that a row meets only the few at its height. */
function rowsInside({ x, y }, { start, stop }, polygons) {
  const edges = polygons.flat().flatMap(edgesOf);
  const heights = edges.map(([from]) => from[1]);
  const [top, bottom] = [Math.min(...heights), Math.max(...heights)];
  const bandOf = (height) => Math.floor(((height - top) / (bottom - top || 1)) * edges.length);
  const bands = Array.from({ length: edges.length + 1 }, () => []);
  for (const edge of edges) {
    const [first, last] = edge.map((end) => bandOf(end[1])).sort((one, other) => one - other);
    for (let band = first; band <= last; band++) bands[band].push(edge);
  }
  const rows = [];
  for (let row = start; row < stop; row++) {
    if (y[row] >= top && y[row] <= bottom && encloses(bands[bandOf(y[row])], x[row], y[row])) rows.push(row);
  }
  return rows;
}
