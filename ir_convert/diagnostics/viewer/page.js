// The model's text reaches the page only as text nodes, through `make`.
"use strict";

const byId = (id) => document.getElementById(id);
const model = JSON.parse(byId("model").textContent);
const { layers } = model;
const [boxWidth, boxHeight] = model.box;
const [worldWidth, worldHeight] = model.size;
const [stage, world, search, map] = ["stage", "world", "search", "map"].map(byId);
const MARGIN = 40;
const MAP_INSET = 8;
const TEXT_ZOOM = 0.3; // below this, text cannot be read and only costs time

function make(tag, className, ...children) {
  const element = document.createElement(tag);
  element.className = className;
  element.append(...children.filter(Boolean));
  return element;
}

function makeSvg(tag, attributes) {
  const element = document.createElementNS(byId("edges").namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}

// ---- The graph

function layerRow(layer) {
  const row = make("button", `row ${layer.kind}`, make("span", "name", layer.name), make("span", "about", layer.type));
  row.onclick = () => select(layer, true);
  return row;
}

function layerBox(layer) {
  const mark = layer.notFinite ? "not finite" : layer.dead ? "dead" : layer.isOutput ? "output" : "";
  const box = make(
    "button",
    `box ${layer.kind}${layer.dead ? " dead" : ""}`,
    make("span", "name", layer.name),
    mark && make("span", layer.notFinite ? "mark alarm" : "mark", mark),
    make("span", "about type", `${layer.type} ${layer.window ?? ""}`),
    make("span", "about", layer.sample),
  );
  const [x, y] = layer.at;
  box.style.cssText = `left:${x - boxWidth / 2}px;top:${y - boxHeight / 2}px;width:${boxWidth}px;height:${boxHeight}px`;
  box.title = layer.name;
  box.tabIndex = -1;
  box.onclick = () => select(layer, false);
  return box;
}

for (const layer of layers) {
  Object.assign(layer, { reads: [], feeds: [], paths: [], box: layerBox(layer), row: layerRow(layer) });
  layer.words = [layer.name, layer.type, ...(layer.tensors ?? []).map(([name]) => name), ...(layer.ops ?? []).map(([op]) => op)]
    .join("\n")
    .toLowerCase();
  world.append(layer.box);
  byId("list").append(layer.row);
}
for (const [tail, head, d] of model.edges) {
  const path = byId("edges").appendChild(makeSvg("path", { d }));
  layers[tail].feeds.push(layers[head]);
  layers[head].reads.push(layers[tail]);
  for (const end of [tail, head]) layers[end].paths.push(path);
}

// ---- The panel

const pairs = (entries) => make("dl", "", ...entries.flatMap(([key, value]) => [make("dt", "", key), make("dd", "", value)]));
const section = (title, ...parts) => (parts.length ? [make("h3", "mark", title), ...parts] : []);
const short = (value) => (value && Math.abs(Math.log10(Math.abs(value))) > 4 ? value.toExponential(1) : String(Number(value.toPrecision(3))));

function histogram(weight) {
  const figure = make("figure", "", make("figcaption", "line", make("span", "name", weight.name), make("span", "about", weight.shape)));
  if (weight.counts) {
    const tallest = Math.max(...weight.counts);
    const bars = weight.counts.map((count, at) => (count ? `M${at + 0.08} 100v-${Math.max((count / tallest) * 100, 3)}h.84V100z` : ""));
    const chart = makeSvg("svg", { viewBox: `0 0 ${bars.length} 100`, preserveAspectRatio: "none", role: "img", "aria-label": "Histogram" });
    chart.append(makeSvg("path", { d: bars.join("") }));
    const labels = [short(weight.min), `mean ${short(weight.mean)} · σ ${short(weight.deviation)}`, short(weight.max)];
    figure.append(chart, make("div", "line scale", ...labels.map((label) => make("span", "", label))));
  }
  if (weight.notFinite) figure.append(make("div", "alarm", `${weight.notFinite.toLocaleString("en")} not finite`));
  return figure;
}

function quotation(layer) {
  const numbers = layer.quote.split("\n").map((_, index) => layer.line + index);
  return make("pre", "", make("span", "numbers", numbers.join("\n")), make("span", "", layer.quote));
}

function layerDetails(layer) {
  const results = (layer.tensors ?? [[layer.name, layer.shape]]).flatMap(([name, shape]) => [
    ...(name === layer.name ? [] : [["tensor", name]]),
    ["shape", shape],
  ]);
  return [
    make("h2", "", layer.name),
    make("p", "about", [layer.type, layer.place, layer.dead && "no output needs it"].filter(Boolean).join(" · ")),
    pairs([...results, ...(layer.figures ?? [])]),
    ...section("Source", ...(layer.quote ? [quotation(layer)] : [])),
    ...section("Weights", ...(layer.weights ?? []).map(histogram)),
    ...section("Ops", ...(layer.ops ?? []).flatMap(([op, attributes]) => [make("h4", "", op), pairs(attributes)])),
    ...section("Reads", ...layer.reads.map(layerRow)),
    ...section("Feeds", ...layer.feeds.map(layerRow)),
  ];
}

function modelDetails() {
  const keys = [["drag, scroll", "pan"], ["Ctrl + scroll", "zoom, as do + and −"], ["/", "search"], ["↑ ↓", "previous or next layer"], ["Esc", "back to this page"]];
  return [make("h2", "", model.name), make("p", "about", "Click a layer for its details."), pairs(model.facts), ...section("Keys", pairs(keys))];
}

let selected = null;

function select(layer, reveal) {
  for (const [which, on] of [[selected, false], [layer, true]]) {
    for (const element of which ? [which.box, which.row, ...which.paths] : []) element.classList.toggle("selected", on);
  }
  selected = layer;
  const panel = byId("details");
  panel.className = layer?.kind ?? "";
  panel.replaceChildren(...(layer ? layerDetails(layer) : modelDetails()));
  panel.scrollTop = 0;
  layer?.row.scrollIntoView({ block: "nearest" });
  if (reveal) centre(...layer.at, camera.zoom < 2 * TEXT_ZOOM ? 1 : camera.zoom);
}

// ---- Search

let listed = layers;

function filter() {
  const query = search.value.trim().toLowerCase();
  listed = layers.filter((layer) => layer.words.includes(query));
  const kept = new Set(listed);
  for (const layer of layers) {
    layer.row.hidden = !kept.has(layer);
    layer.box.classList.toggle("found", query !== "" && kept.has(layer));
  }
  byId("count").value = query ? listed.length : "";
  if (query && listed.length) select(listed.find((layer) => layer.name.toLowerCase() === query) ?? listed[0], true);
  drawMap();
}

function step(by) {
  const from = listed.includes(selected) ? listed.indexOf(selected) : Math.min(-by, 0);
  if (listed.length) select(listed.at((from + by) % listed.length), true);
}

search.oninput = filter;

// ---- The camera

const camera = { x: 0, y: 0, zoom: 1 };
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const fitting = () => Math.min((stage.clientWidth - 2 * MARGIN) / worldWidth, (stage.clientHeight - 2 * MARGIN) / worldHeight, 1);
const mapHeight = () => map.clientHeight - 2 * MAP_INSET;

function move(x, y, zoom = camera.zoom) {
  const [width, height, track] = [stage.clientWidth, stage.clientHeight, mapHeight()];
  // Cached pixels spare a pan its repaint. They would blur a zoom, and are too many from afar.
  world.style.willChange = zoom === camera.zoom && zoom > 2 * TEXT_ZOOM ? "transform" : "auto";
  camera.zoom = zoom;
  camera.x = clamp(x, 2 * MARGIN - worldWidth * zoom, width - 2 * MARGIN); // never out of sight
  camera.y = clamp(y, 2 * MARGIN - worldHeight * zoom, height - 2 * MARGIN);
  world.style.transform = `translate(${Math.round(camera.x)}px, ${Math.round(camera.y)}px) scale(${zoom})`;
  world.classList.toggle("far", zoom < TEXT_ZOOM);
  byId("actual").textContent = `${Math.max(Math.round(zoom * 100), 1)}%`;
  const [top, bottom] = [0, height].map((edge) => clamp((edge - camera.y) / zoom / worldHeight, 0, 1) * track);
  byId("lens").style.cssText = `top:${MAP_INSET + top}px;height:${bottom - top}px`;
}

function centre(x, y, zoom) {
  move(stage.clientWidth / 2 - x * zoom, stage.clientHeight / 2 - y * zoom, zoom);
}

function zoomBy(factor, x = stage.clientWidth / 2, y = stage.clientHeight / 2) {
  const zoom = clamp(camera.zoom * factor, Math.min(fitting(), TEXT_ZOOM), 3);
  move(x - ((x - camera.x) * zoom) / camera.zoom, y - ((y - camera.y) * zoom) / camera.zoom, zoom);
}

function drawMap() {
  const canvas = map.querySelector("canvas");
  canvas.width = canvas.clientWidth * devicePixelRatio;
  canvas.height = canvas.clientHeight * devicePixelRatio;
  const pen = canvas.getContext("2d");
  const [across, down] = [canvas.width / worldWidth, canvas.height / worldHeight];
  const hues = {};
  for (const layer of listed) {
    pen.fillStyle = hues[layer.kind] ??= getComputedStyle(layer.box).getPropertyValue("--hue");
    const [x, y] = layer.at;
    const height = clamp(boxHeight * down, 1, 6 * devicePixelRatio);
    pen.fillRect((x - boxWidth / 2) * across, y * down - height / 2, Math.max(boxWidth * across, 2), height);
  }
}

const actions = {
  in: () => zoomBy(1.25),
  out: () => zoomBy(0.8),
  actual: () => zoomBy(1 / camera.zoom),
  fit: () => centre(worldWidth / 2, worldHeight / 2, fitting()),
};
for (const [id, action] of Object.entries(actions)) byId(id).onclick = action;

// ---- Pointer and keyboard

const pointers = new Map();
const onStage = (event) => [event.clientX - stage.offsetLeft, event.clientY - stage.offsetTop];

stage.addEventListener("wheel", (event) => {
  event.preventDefault();
  const unit = event.deltaMode ? 24 : 1;
  if (event.ctrlKey || event.metaKey) zoomBy(Math.exp(-clamp(event.deltaY * unit, -30, 30) / 100), ...onStage(event));
  else move(camera.x - event.deltaX * unit, camera.y - event.deltaY * unit);
}, { passive: false });

stage.onpointerdown = (event) => {
  if (!event.button && !event.target.closest("#controls, #map")) pointers.set(event.pointerId, onStage(event));
};
stage.onpointermove = (event) => {
  const before = pointers.get(event.pointerId);
  if (!before) return;
  const now = onStage(event);
  const apart = (a, b) => Math.hypot(a[0] - b[0], a[1] - b[1]);
  if (!stage.hasPointerCapture(event.pointerId)) {
    if (apart(now, before) < 4) return; // still a click
    stage.setPointerCapture(event.pointerId);
  }
  stage.classList.add("dragging");
  const other = [...pointers].find(([id]) => id !== event.pointerId)?.[1];
  if (other) zoomBy(apart(now, other) / (apart(before, other) || 1), ...other);
  else move(camera.x + now[0] - before[0], camera.y + now[1] - before[1]);
  pointers.set(event.pointerId, now);
};
window.onpointerup = window.onpointercancel = (event) => {
  pointers.delete(event.pointerId);
  stage.classList.remove("dragging");
};

map.onpointerdown = map.onpointermove = (event) => {
  if (event.type === "pointerdown") map.setPointerCapture(event.pointerId);
  if (!map.hasPointerCapture(event.pointerId)) return;
  const y = ((event.clientY - map.getBoundingClientRect().top - MAP_INSET) / mapHeight()) * worldHeight;
  const nearest = layers.reduce((a, b) => (Math.abs(b.at[1] - y) < Math.abs(a.at[1] - y) ? b : a));
  centre(nearest.at[0], y, camera.zoom);
};

document.onkeydown = (event) => {
  const anywhere = {
    ArrowDown: () => step(1),
    ArrowUp: () => step(-1),
    Escape: () => {
      search.value = "";
      search.blur();
      filter();
      select(null);
    },
  };
  const typing = { Enter: () => step(event.shiftKey ? -1 : 1) };
  const idle = { "/": () => search.focus(), "+": actions.in, "=": actions.in, "-": actions.out, 0: actions.actual, f: actions.fit };
  const action = { ...anywhere, ...(event.target === search ? typing : idle) }[event.key];
  if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  action();
};

window.onresize = () => {
  drawMap();
  move(camera.x, camera.y);
};

document.title = `${model.name} · irconv`;
byId("title").textContent = model.name;
select(null);
drawMap();
if (fitting() > 2 * TEXT_ZOOM) actions.fit();
else move(stage.clientWidth / 2 - layers[0].at[0], MARGIN);
