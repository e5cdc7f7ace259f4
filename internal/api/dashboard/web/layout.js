// Places a graph's nodes so that their distances on the page follow their
// distances in hops. It minimizes stress by stochastic gradient descent, from a
// fixed seed, so that one graph always gets one picture.

// Bounds the pairs that one layout looks at, whatever the number of nodes.
const budget = 6e6;

function hopsFrom(start, neighbors) {
  const hops = new Int16Array(neighbors.length).fill(-1);
  hops[start] = 0;
  const queue = [start];
  for (const at of queue) {
    for (const next of neighbors[at]) {
      if (hops[next] < 0) {
        hops[next] = hops[at] + 1;
        queue.push(next);
      }
    }
  }
  return hops;
}

// arrange takes each node's neighbors, by index, and where it was before, if
// anywhere. It returns a point for each, in hops.
export function arrange(neighbors, before) {
  const n = neighbors.length;
  let seed = 1;
  const random = () => (seed = (seed * 48271) % 2147483647) / 2147483647;
  if (neighbors.every((list) => list.length === n - 1)) {
    return neighbors.map((_, i) => ({ x: Math.sin((2 * Math.PI * i) / n) / 2, y: -Math.cos((2 * Math.PI * i) / n) / 2 }));
  }
  const hops = neighbors.map((_, i) => hopsFrom(i, neighbors));
  const diameter = Math.max(1, ...hops.map((row) => Math.max(...row)));
  const points = before.map((p) => ({ ...(p ?? { x: random(), y: random() }) }));

  // Small steps keep a picture that the reader knows, where little has changed.
  const settled = n > 12 && before.filter(Boolean).length > 0.9 * n;
  const [firstStep, lastStep] = [settled ? 0.05 : diameter ** 2, 0.2 / n];
  const steps = Math.min(200 * n * n, budget);
  for (let k = 0; k < steps; k++) {
    const [i, j] = [Math.floor(random() * n), Math.floor(random() * n)];
    if (i === j) continue;
    const wanted = hops[i][j] < 0 ? Math.max(0.7 * diameter, 1) : hops[i][j];
    const step = firstStep * (lastStep / firstStep) ** (k / steps);
    separate(points[i], points[j], wanted, Math.min(step / wanted ** 2, 1));
  }
  return points;
}

// separate moves two points a share of the way to the wanted distance.
function separate(a, b, wanted, share) {
  const dx = a.x - b.x || 1e-3;
  const dy = a.y - b.y || 1e-3;
  const distance = Math.sqrt(dx * dx + dy * dy);
  const pull = (share * (distance - wanted)) / (2 * distance);
  a.x -= pull * dx;
  a.y -= pull * dy;
  b.x += pull * dx;
  b.y += pull * dy;
}

// fit scales points into a box, and parts those that are closer than gap.
export function fit(points, width, height, margin, gap) {
  const span = (axis) => {
    const values = points.map((p) => p[axis]);
    const [low, high] = [Math.min(...values), Math.max(...values)];
    return { middle: (low + high) / 2, size: Math.max(high - low, 1e-6) };
  };
  const [xs, ys] = [span("x"), span("y")];
  const [roomX, roomY] = [(width - 2 * margin) / xs.size, (height - 2 * margin) / ys.size];
  const stretch = points.length > 24 ? 1.8 : 1.3;
  const [scaleX, scaleY] = [Math.min(roomX, stretch * roomY), Math.min(roomY, stretch * roomX)];
  const placed = points.map((p) => ({ x: width / 2 + (p.x - xs.middle) * scaleX, y: height / 2 + (p.y - ys.middle) * scaleY }));

  for (let pass = 0; pass < Math.min(30, budget / placed.length ** 2); pass++) {
    placed.forEach((a, i) => {
      for (let j = 0; j < i; j++) {
        const b = placed[j];
        if ((a.x - b.x) ** 2 + (a.y - b.y) ** 2 < gap * gap) separate(a, b, gap, 1);
      }
      a.x = Math.min(Math.max(a.x, margin), width - margin);
      a.y = Math.min(Math.max(a.y, margin), height - margin);
    });
  }
  return placed;
}
