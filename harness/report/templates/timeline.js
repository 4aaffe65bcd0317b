// In drawing order. Each kind differs in height, hatching or shape too, and not only in colour.
const BARS = {
  fault: { name: "injected fault", height: 1, isLabelled: true },
  up: { name: "tracker up", height: 0.14 },
  starting: { name: "starting", height: 0.14 },
  waiting: { name: "waiting", height: 0.3, hatch: "M3 0v6" },
  retry: { name: "retry", height: 0.45 },
  ok: { name: "good job", height: 0.34 },
  session: { name: "in session", height: 0.4 },
  out: { name: "out of service", height: 0.8, isLabelled: true },
  error: { name: "job raised an error", height: 0.6, hatch: "M2 3h2", isLabelled: true },
  timeout: { name: "job timed out", height: 0.6, hatch: "M0 6L6 0", isLabelled: true },
  exit: { name: "job exited", height: 0.6, hatch: "M0 3h6", isLabelled: true },
  crash: { name: "job crashed", height: 0.6, hatch: "M0 3h6M3 0v6", isLabelled: true },
  lost: { name: "job lost", height: 0.6, hatch: "M0 0L6 6", isLabelled: true },
  abandoned: { name: "caller left", height: 0.6, hatch: "M0 0L6 6M0 6L6 0", isLabelled: true },
  survivor: { name: "job still alive", height: 0.14, offset: 0.34, isLabelled: true },
};
// Each shape is a path from the mark's middle.
const MARKS = {
  limit: { name: "time limit", shape: "m-1 -13h2v26h-2z" },
  kill: { name: "job seen dead", shape: "m0 -2l-5 -10h10z" },
  return: { name: "back in service", shape: "m0 2l-5 10h10z" },
  failure: { name: "reported failure", shape: "m0 -4l3 4l-3 4l-3 -4z" },
  violation: { name: "violation", shape: "m0 -3l4 -4l3 3l-4 4l4 4l-3 3l-4 -4l-4 4l-3 -3l4 -4l-4 -4l3 -3z" },
};
const STEPS_S = [0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600, 43200, 86400, 604800];
const [LETTER_PIXELS, LABEL_PIXELS, PANEL_PIXELS, MOST_LABELS, FEW_LANES] = [6.9, 16, 40, 14, 12];

// Text goes in as text, never as markup: it comes from the system under test.
function shape(parent, tag, attributes, text) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  if (text !== undefined) element.textContent = text;
  return parent.appendChild(element);
}

function drawBars(parent, kind, d, id) {
  shape(parent, "path", { class: `bar ${kind}`, d });
  if (!BARS[kind].hatch) return;
  const pattern = shape(parent, "pattern", { id, width: 6, height: 6, patternUnits: "userSpaceOnUse" });
  shape(pattern, "path", { class: "hatch", d: BARS[kind].hatch });
  shape(parent, "path", { fill: `url(#${id})`, d });
}

const shorten = (text, pixels) => {
  const most = Math.floor(pixels / LETTER_PIXELS);
  const half = Math.floor((most - 1) / 2); // Names often differ only at their ends.
  return text.length > most ? `${text.slice(0, half)}…${text.slice(-half)}` : text;
};

class Timeline {
  static count = 0;

  constructor(figure) {
    this.id = `timeline-${++Timeline.count}`;
    this.data = JSON.parse(figure.querySelector("script").textContent);
    this.chart = figure.querySelector(".chart");
    this.caption = figure.querySelector("figcaption");
    this.whole = this.data.end * 1.01 || 1;
    this.range = [0, this.whole];
    this.lanes = new Map(this.data.lanes.map((lane) => [lane, []]));
    const add = (lane, item) => (this.lanes.get(lane) ?? this.lanes.get(this.data.lanes.at(-1))).push(item);
    for (const [lane, start, end, kind, label] of this.data.spans) add(lane, { start, end, kind, label });
    for (const [lane, t, kind, label] of this.data.marks) add(lane, { start: t, end: t, kind, label });
    this.drawLegend(figure.querySelector(".legend"));
    figure.querySelector(".zoom").onclick = ({ target }) => target.matches("button") && this.move(target.dataset);
    this.listen();
    new ResizeObserver(() => this.chart.clientWidth && this.chart.clientWidth !== this.width && requestAnimationFrame(() => this.draw())).observe(this.chart);
    this.draw();
  }

  drawLegend(legend) {
    const kinds = new Set([...this.lanes.values()].flat().map((item) => item.kind));
    for (const [kind, look] of Object.entries({ ...BARS, ...MARKS }).filter(([kind]) => kinds.has(kind))) {
      const item = legend.appendChild(document.createElement("li"));
      const icon = shape(item, "svg", { width: 18, height: 16, viewBox: "0 -13 26 26", "aria-hidden": true });
      if (kind in MARKS) shape(icon, "path", { class: `mark ${kind}`, d: `M13 0${look.shape}` });
      else drawBars(icon, kind, `M0 ${-13 * look.height}h26v${26 * look.height}h-26z`, `${this.id}-key-${kind}`);
      item.append(look.name);
    }
  }

  x(t) {
    const [from, to] = this.range;
    return this.left + Math.min(1, Math.max(0, (t - from) / (to - from))) * (this.width - 8 - this.left);
  }

  timeAt(event) {
    const [from, to] = this.range;
    const share = (event.clientX - this.chart.getBoundingClientRect().left - this.left) / (this.width - 8 - this.left);
    return from + Math.min(1, Math.max(0, share)) * (to - from);
  }

  clock(t, step) {
    if (this.data.began === undefined) {
      if (step < 60) return `${+t.toFixed(2)} s`;
      return step < 3600 ? `${+(t / 60).toFixed(1)} min` : `${+(t / 3600).toFixed(1)} h`;
    }
    const text = new Date((this.data.began + t) * 1000 + 0.5).toISOString();
    return step >= 43200 ? text.slice(5, 16).replace("T", " ") : text.slice(11, step >= 60 ? 16 : step >= 1 ? 19 : 22);
  }

  draw() {
    this.width = this.chart.clientWidth;
    const isCrowd = this.lanes.size > FEW_LANES;
    // On a phone, names stand above their lanes.
    this.left = this.width >= 600 ? 150 : isCrowd ? 100 : 8;
    this.chart.replaceChildren();
    const svg = (this.svg = shape(this.chart, "svg", { width: this.width }));
    const [grid, body] = [shape(svg, "g", {}), shape(svg, "g", {})];
    let y = 18;
    if (isCrowd) y = this.drawPanels(body, y);
    y = this.drawLanes(body, y, isCrowd ? 16 : 30);
    if (!isCrowd) y = this.drawPanels(body, y);
    this.drawAxis(grid, y);
    svg.setAttribute("height", y + 20);
  }

  drawAxis(parent, bottom) {
    const [from, to] = this.range;
    const step = STEPS_S.find((step) => ((to - from) / step) * 75 < this.width - this.left) ?? to - from;
    const origin = (this.data.began ?? 0) % step;
    for (let number = Math.ceil((from + origin) / step); number * step - origin <= to; number++) {
      const t = number * step - origin;
      const x = this.x(t);
      const anchor = x < 30 ? "start" : x > this.width - 30 ? "end" : "middle";
      shape(parent, "line", { class: "grid", x1: x, x2: x, y1: 16, y2: bottom });
      for (const y of [11, bottom + 14]) shape(parent, "text", { class: "faint tick", x, y, "text-anchor": anchor }, this.clock(t, step));
    }
    if (this.data.simulated && this.left > 100) shape(parent, "text", { class: "faint", x: 0, y: 11 }, "simulated time");
  }

  // Returns where the row that it names begins.
  drawName(parent, name, y, height) {
    const isAbove = this.left < 100;
    const text = shorten(name, isAbove ? this.width : this.left - 6);
    shape(parent, "text", { class: "lane", x: 0, y: y + (isAbove ? 13 : height / 2 + 4) }, text);
    return y + (isAbove ? 17 : 0);
  }

  drawLanes(parent, y, height) {
    const [from, to] = this.range;
    const visible = [...this.lanes].map(([lane, items]) => [lane, items.filter(({ start, end }) => end >= from && start <= to)]);
    const isLabelled = ({ kind }) => kind in MARKS || BARS[kind]?.isLabelled;
    const hasLabels = visible.flatMap(([, items]) => items).filter(isLabelled).length <= MOST_LABELS;
    const [paths, labels] = [{}, shape(parent, "g", {})];
    this.rows = [];
    for (const [lane, items] of visible) {
      y = this.drawName(parent, lane, y, height);
      this.rows.push({ lane, items, top: y, bottom: y + height });
      const middle = y + height / 2;
      for (const { start, end, kind } of items) {
        const [x, look] = [this.x(start), BARS[kind]];
        const path = (paths[kind] ??= []);
        if (!look) path.push(`M${x.toFixed(1)} ${middle}${MARKS[kind]?.shape}`);
        else {
          const width = Math.max(1, this.x(end) - x).toFixed(1);
          path.push(`M${x.toFixed(1)} ${middle + height * (look.offset ?? -look.height / 2)}h${width}v${height * look.height}h-${width}z`);
        }
      }
      y += height + (hasLabels ? this.drawLabels(labels, items.filter(isLabelled), y + height) : 0);
    }
    for (const kind in BARS) if (paths[kind]) drawBars(parent, kind, paths[kind].join(""), `${this.id}-${kind}`);
    for (const kind in MARKS) if (paths[kind]) shape(parent, "path", { class: `mark ${kind}`, d: paths[kind].join("") });
    return y + 6;
  }

  // Each in the first row that has room for it. Returns the height that they take.
  drawLabels(parent, items, top) {
    const leaders = shape(parent, "g", {});
    const ends = []; // Of the text in each row.
    for (const { start, kind, label } of items.sort((one, other) => one.start - other.start)) {
      const text = shorten(kind === "violation" ? `violated: ${label.split(":")[0]}` : label, Math.min(420, 0.92 * (this.width - this.left)));
      const element = shape(parent, "text", { class: `label ${kind}` }, text);
      const [x, width] = [this.x(start), element.getComputedTextLength() + 4];
      const left = Math.max(0, Math.min(x + 3, this.width - width));
      const row = [...ends, -Infinity].findIndex((end) => end < left);
      ends[row] = left + width;
      const y = top + 13 + row * LABEL_PIXELS;
      shape(leaders, "path", { class: `leader ${kind}`, d: `M${x} ${top - 4}V${y}` });
      element.setAttribute("x", left);
      element.setAttribute("y", y);
    }
    return ends.length && ends.length * LABEL_PIXELS + 4;
  }

  drawPanels(parent, y) {
    const { counters, queues, progress } = this.data;
    const panels = { "loop counter": counters, queue: queues, "jobs done": progress.length ? { done: [[0, 0], ...progress] } : {} };
    for (const [title, series] of Object.entries(panels).filter(([, series]) => Object.keys(series).length)) {
      const most = Object.values(series).flat().reduce((most, [, value]) => Math.max(most, value), 1);
      const top = this.drawName(parent, title, y, PANEL_PIXELS + 16) + 16;
      let x = this.left + 3;
      const keys = [[`0 to ${most.toLocaleString("en")}`, "faint"]];
      Object.entries(series).forEach(([name, points], number) => {
        const height = (value) => (top + PANEL_PIXELS * (1 - value / most)).toFixed(1);
        const steps = points.map(([t, value]) => `H${this.x(t).toFixed(1)}V${height(value)}`).join("");
        const d = `M${this.x(points[0][0])} ${height(points[0][1])}${steps}H${this.x(this.data.end)}`;
        shape(parent, "path", { class: `line series-${number % 4}`, d });
        if (title === "queue") keys.push([`${["──", "– –", "···"][number]} ${name}`, `label series-${number}`]);
      });
      for (const [text, look] of keys) {
        shape(parent, "text", { class: look, x, y: top - 4 }, text);
        x += (text.length + 2) * LETTER_PIXELS;
      }
      y = top + PANEL_PIXELS + 8;
    }
    return y;
  }

  listen() {
    let [grabbedAt, selection] = [];
    this.chart.onpointerdown = (event) => {
      this.read(event);
      if (event.pointerType !== "mouse") return; // A finger scrolls.
      [grabbedAt, selection] = [this.timeAt(event), shape(this.svg, "rect", { class: "selection", height: "100%" })];
      this.chart.setPointerCapture(event.pointerId);
    };
    const selected = (event) => [grabbedAt, this.timeAt(event)].sort((one, other) => one - other);
    this.chart.onpointermove = (event) => {
      if (!selection) return this.read(event);
      const [left, right] = selected(event).map((t) => this.x(t));
      selection.setAttribute("x", left);
      selection.setAttribute("width", right - left);
    };
    this.chart.onpointerup = (event) => {
      if (!selection) return;
      const range = selected(event);
      selection = selection.remove();
      if (this.x(range[1]) - this.x(range[0]) > 5) this.show(...range);
    };
  }

  read(event) {
    const box = this.chart.getBoundingClientRect();
    const [x, y] = [event.clientX - box.left, event.clientY - box.top];
    const row = this.rows.find(({ top, bottom }) => top <= y && y < bottom);
    const near = row?.items.filter(({ start, end }) => this.x(start) - 6 <= x && x <= this.x(end) + 6) ?? [];
    near.sort((one, other) => Boolean(other.kind in MARKS || BARS[other.kind].isLabelled) - Boolean(one.kind in MARKS || BARS[one.kind].isLabelled));
    const texts = near.slice(0, 3).map(({ start, label }) => `${this.clock(start, 1)}: ${label.slice(0, 200)}`);
    if (row) this.caption.textContent = [row.lane, ...texts].join(" · ");
  }

  move({ zoom = 1, pan = 0 }) {
    const [from, to] = this.range;
    const width = Math.min(this.whole, (to - from) * zoom);
    const start = Math.max(0, Math.min(this.whole - width, (from + to - width) / 2 + pan * width));
    this.show(start, start + width);
  }

  show(from, to) {
    this.range = [from, Math.max(to, from + 0.02)];
    this.draw();
  }
}
