// Draws the members and the links between them.

import { byId, fill, html, svg } from "./dom.js";
import { counted, label } from "./format.js";
import { arrange, fit } from "./layout.js";
import { badge, isGone, mark, states } from "./members.js";

// A peer that has gone leaves the picture after this many seconds, unless the
// job's roster still names it.
const lingerSeconds = 600;
const maxLabels = 24;

// Those that have gone keep their last links, and so their place.
let lastLinks = new Map();
let layout = { key: "", points: new Map() };
let fitted = { key: "", points: [] };

function place(members, width, height, margin, gap) {
  const index = new Map(members.map((m, i) => [m.id, i]));
  const neighbors = members.map((m) => new Set(m.neighbors.map((id) => index.get(id))));
  members.forEach((m, i) => {
    const lost = (lastLinks.get(m.id) ?? []).map((id) => index.get(id)).filter((j) => j !== undefined);
    for (const j of isGone(m) ? lost : []) {
      neighbors[i].add(j);
      neighbors[j].add(i);
    }
  });
  const lists = neighbors.map((set) => [...set].sort((a, b) => a - b));
  lastLinks = new Map(members.map((m, i) => [m.id, lists[i].map((j) => members[j].id)]));

  const key = JSON.stringify([[...index.keys()], lists]);
  if (key !== layout.key) {
    const points = arrange(lists, members.map((m) => layout.points.get(m.id)));
    layout = { key, points: new Map(members.map((m, i) => [m.id, points[i]])) };
  }
  if (`${width} ${height} ${key}` !== fitted.key) {
    fitted = { key: `${width} ${height} ${key}`, points: fit([...layout.points.values()], width, height, margin, gap) };
  }
  return { neighbors: lists, points: fitted.points };
}

export function showGraph(all, picked) {
  const members = all.filter((m) => !(m.age > lingerSeconds) || m.trains).sort((a, b) => (a.id < b.id ? -1 : 1));
  const { width, height } = byId("graph").getBoundingClientRect();
  const room = Math.sqrt((width * height) / members.length);
  const radius = Math.min(Math.max(room / 6, 3), 15);
  const few = members.length <= maxLabels;
  const { neighbors, points } = place(members, width, height, radius + (few ? 24 : 20), Math.min(0.62 * room, 60));

  const paths = { links: "", "lost-links": "", "near-links": "" };
  const centre = members.some((m) => m.id === picked) ? picked : members.find((m) => m.self).id;
  const at = (i) => `${points[i].x.toFixed(1)} ${points[i].y.toFixed(1)}`;
  let links = 0;
  members.forEach((a, i) => {
    for (const j of neighbors[i].filter((j) => j < i)) {
      const b = members[j];
      const kind = isGone(a) || isGone(b) ? "lost-links" : a.id === centre || b.id === centre ? "near-links" : "links";
      paths[kind] += `M${at(i)} ${at(j)}`;
      if (kind !== "lost-links") links++;
    }
  });
  for (const [kind, d] of Object.entries(paths)) byId(kind).setAttribute("d", d);
  byId("links").setAttribute("opacity", Math.min(Math.max(8 / Math.sqrt(links), 0.15), 1));

  // The end is kept, since it has the marks that tell a name from a listed one.
  const clipped = (text) => (text.length > 28 ? `${text.slice(0, 8)}…${text.slice(-19)}` : text);
  const labeled = (m) => few || m.self || m.id === picked || m.state === "failed";
  const node = (m, i) =>
    svg(
      "g",
      { "data-key": m.id, "data-state": m.state, transform: `translate(${at(i)})` },
      svg("title", {}, `${label(m.id)}: ${m.state}`),
      svg("circle", { class: m.id === centre ? "halo shown" : "halo", r: radius + 3 }),
      mark(m.state, radius),
      labeled(m) && svg("text", { y: radius + 16 }, m.self ? "this peer" : clipped(label(m.id))),
    );
  // Later nodes are drawn over earlier ones, so those with a label go last.
  const nodes = members.map(node);
  fill(byId("nodes"), nodes.filter((_, i) => !labeled(members[i])), nodes.filter((_, i) => labeled(members[i])));

  fill(byId("network-size"), `${counted(members.filter((m) => !isGone(m)).length, "member")}, ${counted(links, "link")}`);
  const entry = ([state, meaning]) => {
    const count = members.filter((m) => m.state === state).length;
    return count > 0 && html("li", { title: meaning }, badge(state), `${count} ${state}`);
  };
  fill(byId("legend"), Object.entries(states).map(entry));
}
