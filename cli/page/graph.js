// Draws the graph. Only what is in view is drawn, and text only where it is large enough to read.

const LEGIBLE_SCALE = 0.45;
const GRAPH_MARGIN = 14;

// Keeps the end of a module's path and the start of anything else, since those say the most.
function drawClipped(pen, text, x, y, width, keepEnd = false) {
  let shown = text;
  for (let length = Math.min(text.length, 80); length > 0 && pen.measureText(shown).width > width; length -= 2) {
    shown = keepEnd ? `…${text.slice(-length)}` : `${text.slice(0, length)}…`;
  }
  pen.fillText(shown, x, y);
  return pen.measureText(shown).width;
}

class Graph extends Surface {
  constructor(canvas, plan, choose) {
    super(canvas, choose);
    this.layout = new Layout(plan, this.height / Math.max(1, this.width));
    this.matches = new Set();
    this.fit();
    if (this.scale < 0.7) Object.assign(this, { scale: 0.85, x: GRAPH_MARGIN, y: GRAPH_MARGIN });
  }

  get fittingScale() {
    const [width, height] = [this.width - 2 * GRAPH_MARGIN, this.height - 2 * GRAPH_MARGIN];
    return clamp(Math.min(width / this.layout.width, height / this.layout.height), 0.005, 1);
  }

  fit() {
    Object.assign(this, { scale: this.fittingScale, x: GRAPH_MARGIN, y: GRAPH_MARGIN });
    this.redraw();
  }

  pan(dx, dy) {
    this.x += dx;
    this.y += dy;
  }

  zoom(factor, x = this.width / 2, y = this.height / 2) {
    const change = clamp(this.scale * factor, this.fittingScale / 2, 3) / this.scale;
    this.x = x - (x - this.x) * change;
    this.y = y - (y - this.y) * change;
    this.scale *= change;
    this.redraw();
  }

  itemAt(x, y) {
    return this.layout.rowAt((x - this.x) / this.scale, (y - this.y) / this.scale)?.item ?? null;
  }

  // Brings the item into view, at a size that can be read.
  reveal(item) {
    const row = this.layout.rowOf.get(item) ?? this.layout.rowOf.get(item.writers[0] ?? item.readers[0]);
    const { x, y } = this.layout.corner(row.index);
    const [left, top] = [this.x + x * this.scale, this.y + y * this.scale];
    const [right, bottom] = [left + ROW.boxWidth * this.scale, top + ROW.height * this.scale];
    if (this.scale >= LEGIBLE_SCALE && left >= 0 && top >= 0 && right <= this.width && bottom <= this.height) return;
    this.scale = Math.max(this.scale, 0.85);
    this.x = Math.min(GRAPH_MARGIN, this.width / 2 - (x + ROW.boxWidth / 2) * this.scale);
    this.y = Math.min(GRAPH_MARGIN, this.height / 2 - (y + ROW.height / 2) * this.scale);
  }

  draw(pen) {
    pen.translate(this.x, this.y);
    pen.scale(this.scale, this.scale);
    const rows = this.layout.rows.filter((row) => this.inView(row));
    for (const row of rows) this.drawGround(pen, row);
    for (const wire of this.layout.wires) this.drawWire(pen, wire);
    for (const row of rows) {
      const { x, y } = this.layout.corner(row.index);
      pen.globalAlpha = this.isFaded(row.item) ? 0.3 : 1;
      if (row.item) this.drawBox(pen, row.item, x, y);
      if (this.scale < LEGIBLE_SCALE / 2) continue;
      for (const tap of row.taps) this.drawTap(pen, tap, row);
      if (this.scale >= LEGIBLE_SCALE) this.drawLabel(pen, row, x + 8, y);
    }
  }

  // What a search doesn't find fades.
  isFaded(item) {
    return this.matches.size > 0 && !this.matches.has(item) && item !== this.chosen;
  }

  inView(row) {
    const { x, y } = this.layout.corner(row.index);
    const [left, top] = [this.x + (x - this.layout.gutter) * this.scale, this.y + y * this.scale];
    const [right, bottom] = [left + this.layout.columnWidth * this.scale, top + ROW.height * this.scale];
    return right >= 0 && bottom >= 0 && left <= this.width && top <= this.height;
  }

  // Strokes keep some width on the screen, however far out the view is.
  setStroke(pen, name, width, leastPixels) {
    pen.fillStyle = pen.strokeStyle = colour(name);
    pen.lineWidth = Math.max(width, leastPixels / this.scale);
  }

  setWireStroke(pen, wire) {
    if (wire.items.has(this.chosen)) this.setStroke(pen, storageClass(wire.value), 4, 1.5);
    else this.setStroke(pen, storageClass(wire.value), 1.3, 0.3);
  }

  drawGround(pen, row) {
    if (row.segment.gpu) return;
    const { x, y } = this.layout.corner(row.index);
    const gap = ROW.height - ROW.boxHeight;
    pen.fillStyle = colour("cpu");
    pen.fillRect(x - this.layout.gutter, y - gap / 2, this.layout.columnWidth - gap, ROW.height + 1 / this.scale);
  }

  drawWire(pen, wire) {
    const layout = this.layout;
    const [first, last] = [layout.columnOf(wire.first), layout.columnOf(wire.last)];
    this.setWireStroke(pen, wire);
    pen.beginPath();
    for (let column = first; column <= last; column++) {
      const x = layout.laneX(wire, column);
      const onScreen = this.x + x * this.scale;
      if (onScreen < 0 || onScreen > this.width) continue;
      pen.moveTo(x, column === first ? layout.corner(wire.first).y + wire.top : -GRAPH_MARGIN);
      pen.lineTo(x, column === last ? layout.corner(wire.last).y + wire.bottom : layout.height);
    }
    pen.stroke();
  }

  // A dot joins it to its wire. A read has an arrowhead.
  drawTap(pen, tap, row) {
    const { x, y: top } = this.layout.corner(row.index);
    const [laneX, y] = [this.layout.laneX(tap.wire, this.layout.columnOf(row.index)), top + tap.y];
    this.setWireStroke(pen, tap.wire);
    pen.beginPath();
    pen.moveTo(laneX, y);
    pen.lineTo(tap.writes ? x : x - 5, y);
    pen.stroke();
    pen.beginPath();
    pen.arc(laneX, y, 2.5, 0, 2 * Math.PI);
    if (!tap.writes) {
      pen.moveTo(x, y);
      pen.lineTo(x - 8, y - 4);
      pen.lineTo(x - 8, y + 4);
    }
    pen.fill();
  }

  // A kernel has a stripe in the colour of each value that it stores. Inputs and outputs are hollow.
  drawBox(pen, item, x, y) {
    const box = [x, y, ROW.boxWidth, ROW.boxHeight];
    const stripes = item.isValue ? [] : item.stores;
    stripes.forEach((value, i) => {
      const width = ROW.boxWidth / stripes.length;
      pen.fillStyle = colour(`${storageClass(value)}-fill`);
      pen.fillRect(x + i * width, y, width, ROW.boxHeight);
    });
    if (item === this.chosen) this.setStroke(pen, "chosen", 4, 2.5);
    else if (item.transition) this.setStroke(pen, "transition", 3, 1);
    else if (this.matches.has(item)) this.setStroke(pen, "ink", 2, 1);
    else this.setStroke(pen, storageClass(stripes[0] ?? item), 1, 0.25);
    pen.setLineDash(item.isValue ? [5, 3] : []);
    pen.strokeRect(...box);
    pen.setLineDash([]);
  }

  drawLabel(pen, { item, heading, segment }, x, y) {
    const width = ROW.boxWidth - 16;
    pen.fillStyle = colour("ink");
    pen.font = "bold 13px system-ui, sans-serif";
    if (heading) {
      drawClipped(pen, segment.dispatches ? heading : `${heading} (no kernels)`, x, y + ROW.boxHeight / 2, width);
      return;
    }
    const used = drawClipped(pen, item.isValue ? item.role : kernelTitle(item), x, y + 13, width) + 8;
    pen.font = "13px system-ui, sans-serif";
    drawClipped(pen, item.isValue ? item.name : kernelSubject(item), x + used, y + 13, width - used, true);
    pen.font = "12px system-ui, sans-serif";
    const shape = item.isValue ? "" : `[${item.stores[0].shape.join(", ")}]`;
    drawClipped(pen, item.isValue ? typeText(item) : `${shape}  ${kernelWork(item)}`, x, y + 30, width);
  }
}
