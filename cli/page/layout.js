// Lays the graph out in the order of running: one row for each kernel, in columns that continue one another.
// Each value is a wire in a lane beside the rows, from its writer to its last reader. A deep graph therefore fills the
// window when it is seen whole, and no edge crosses a kernel.

const ROW = { height: 52, boxHeight: 42, boxWidth: 330 };
const LANE = { width: 10, widestGutter: 260, margin: 18 };
const COLUMN_GAP = 30;

// Inputs and outputs get rows too, next to their first kernel, and so does the start of each segment.
function listRows(plan) {
  const rows = [];
  plan.segments.forEach((segment, number) => {
    const add = (row) => rows.push({ ...row, index: rows.length, segment, taps: [] });
    add({ heading: `Segment ${number}, on ${segment.device}` });
    for (const kernel of plan.kernels.slice(segment.first_kernel, segment.first_kernel + segment.dispatches)) {
      for (const value of kernel.loads) {
        const starts = value.role === "input" && !value.from.length && value.readers[0] === kernel;
        if (starts) add({ item: value, reads: [], writes: [value] });
      }
      add({ item: kernel, reads: kernel.loads, writes: kernel.stores });
      for (const value of kernel.stores) {
        const ends = value.role === "output" && !value.onward.length && value.writers.at(-1) === kernel;
        if (ends) add({ item: value, reads: [value], writes: [] });
      }
    }
  });
  return rows;
}

// A value that passes between segments is one wire, and so are the results of a cond's two branches.
function wireKey(value) {
  if (value.from.length) return wireKey(value.from[0]);
  return value.onward.length && value.onward[0].from[0] !== value ? wireKey(value.onward[0].from[0]) : value;
}

function connect(rows) {
  const wires = new Map();
  const tap = (row, value, writes, y) => {
    const key = wireKey(value);
    if (!wires.has(key)) wires.set(key, { value, first: row.index, top: y, items: new Set() });
    const wire = Object.assign(wires.get(key), { last: row.index, bottom: y });
    wire.items.add(value).add(row.item);
    row.taps.push({ wire, writes, y });
  };
  for (const row of rows.filter((row) => row.item)) {
    const reads = row.reads.filter((value) => value.role !== "constant");
    const step = ROW.boxHeight / (reads.length + row.writes.length + 1);
    reads.forEach((value, i) => tap(row, value, false, step * (i + 1)));
    row.writes.forEach((value, i) => tap(row, value, true, step * (reads.length + i + 1)));
  }
  return [...wires.values()];
}

// Returns the number of lanes. Wires that end first go first, so that short ones lie nearest the boxes.
function assignLanes(wires) {
  const ends = [];
  for (const wire of [...wires].sort((a, b) => a.last - b.last || a.bottom - b.bottom)) {
    const free = ends.findIndex((end) => end < wire.first * ROW.height + wire.top);
    wire.lane = free < 0 ? ends.length : free;
    ends[wire.lane] = wire.last * ROW.height + wire.bottom;
  }
  return ends.length;
}

class Layout {
  // `aspect` is the window's height over its width.
  constructor(plan, aspect) {
    this.rows = listRows(plan);
    this.wires = connect(this.rows);
    this.rowOf = new Map(this.rows.map((row) => [row.item, row]));
    const lanes = Math.max(1, assignLanes(this.wires));
    this.laneWidth = Math.min(LANE.width, LANE.widestGutter / lanes);
    this.gutter = LANE.margin + lanes * this.laneWidth;
    this.columnWidth = this.gutter + ROW.boxWidth + COLUMN_GAP;
    const even = Math.ceil(Math.sqrt((this.rows.length * this.columnWidth * aspect) / ROW.height));
    this.columnRows = Math.max(1, Math.min(this.rows.length, Math.max(even, 12)));
    this.width = Math.max(1, Math.ceil(this.rows.length / this.columnRows)) * this.columnWidth;
    this.height = this.columnRows * ROW.height;
  }

  columnOf(index) {
    return Math.floor(index / this.columnRows);
  }

  // The top left corner of a row's box.
  corner(index) {
    return { x: this.columnOf(index) * this.columnWidth + this.gutter, y: (index % this.columnRows) * ROW.height };
  }

  laneX(wire, column) {
    return column * this.columnWidth + this.gutter - LANE.margin - wire.lane * this.laneWidth;
  }

  rowAt(x, y) {
    if (x < 0 || y < 0 || y >= this.height) return null;
    const row = this.rows[Math.floor(x / this.columnWidth) * this.columnRows + Math.floor(y / ROW.height)];
    if (!row) return null;
    const across = x - this.corner(row.index).x;
    return across >= 0 && across <= ROW.boxWidth ? row : null;
  }
}
