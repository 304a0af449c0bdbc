// Draws the temporaries as blocks: kernels across, and offsets up. Each segment has its own memory, from offset 0.

const PLOT = { left: 76, right: 14, top: 22, bottom: 22 };
const FEWEST_KERNELS = 8;

function countLiveBytes(plan, temporaries) {
  const live = new Float64Array(plan.kernels.length + 1);
  for (const value of temporaries) {
    live[value.first_kernel] += value.bytes;
    live[value.last_kernel + 1] -= value.bytes;
  }
  for (let k = 1; k < live.length; k++) live[k] += live[k - 1];
  return live;
}

class Timeline extends Surface {
  constructor(canvas, plan, choose) {
    super(canvas, choose);
    this.plan = plan;
    this.temporaries = plan.values.filter((value) => value.offset !== null);
    this.live = countLiveBytes(plan, this.temporaries);
    this.count = Math.max(1, plan.kernels.length);
    this.topBytes = plan.segments.reduce((most, segment) => Math.max(most, segment.activation_bytes), 1);
    this.fit();
  }

  get kernelWidth() {
    return (this.width - PLOT.left - PLOT.right) / this.span;
  }

  xOf(kernel) {
    return PLOT.left + (kernel - this.start) * this.kernelWidth;
  }

  kernelAt(x) {
    return this.start + (x - PLOT.left) / this.kernelWidth;
  }

  yOf(bytes) {
    return PLOT.top + (1 - bytes / this.topBytes) * (this.height - PLOT.top - PLOT.bottom);
  }

  show(start, span) {
    this.span = span;
    this.start = clamp(start, 0, this.count - span);
    this.redraw();
  }

  fit() {
    this.show(0, this.count);
  }

  pan(dx) {
    this.show(this.start - dx / this.kernelWidth, this.span);
  }

  zoom(factor, x) {
    const span = clamp(this.span / factor, Math.min(FEWEST_KERNELS, this.count), this.count);
    const fixed = this.kernelAt(x);
    this.show(fixed - ((fixed - this.start) * span) / this.span, span);
  }

  reveal(item) {
    const kernel = item.isValue ? item.first_kernel : item.number;
    if (kernel < this.start || kernel + 1 > this.start + this.span) this.show(kernel - this.span / 2, this.span);
  }

  itemAt(x, y) {
    const kernel = Math.floor(this.kernelAt(x));
    const alive = this.temporaries.filter((value) => value.first_kernel <= kernel && kernel <= value.last_kernel);
    const hit = alive.find((value) => this.yOf(value.offset + value.bytes) - 1 <= y && y <= this.yOf(value.offset));
    return hit ?? this.plan.kernels[kernel] ?? null;
  }

  draw(pen) {
    pen.font = "12px system-ui, sans-serif";
    pen.fillStyle = colour("faint");
    if (!this.temporaries.length) {
      pen.fillText("This plan places no temporaries.", PLOT.left, this.height / 2);
      return;
    }
    this.drawAxes(pen);
    pen.beginPath();
    pen.rect(PLOT.left, 0, this.width - PLOT.left - PLOT.right, this.height);
    pen.clip();
    pen.fillStyle = colour("cpu");
    for (const segment of this.plan.segments.filter((segment) => !segment.gpu)) {
      pen.fillRect(...this.block(segment.first_kernel, segment.dispatches, 0, this.topBytes));
    }
    for (const value of this.temporaries) this.drawValue(pen, value);
    this.drawLiveBytes(pen);
    this.drawPeak(pen);
    this.drawChosen(pen);
  }

  // A rectangle of at least one pixel.
  block(first, kernels, offset, bytes) {
    const height = Math.max(1, this.yOf(0) - this.yOf(bytes));
    return [this.xOf(first), this.yOf(offset) - height, Math.max(1, kernels * this.kernelWidth), height];
  }

  blockOf(value) {
    return this.block(value.first_kernel, value.last_kernel + 1 - value.first_kernel, value.offset, value.bytes);
  }

  drawAxes(pen) {
    pen.textAlign = "right";
    for (let quarter = 0; quarter <= 4; quarter++) {
      const bytes = (this.topBytes * quarter) / 4;
      pen.fillText(formatBytes(bytes), PLOT.left - 6, this.yOf(bytes));
    }
    const labelY = this.height - PLOT.bottom / 2;
    pen.fillText("kernel", PLOT.left - 20, labelY + 2);
    pen.textAlign = "center";
    const least = Math.max(1, 60 / this.kernelWidth);
    const decade = 10 ** Math.floor(Math.log10(least));
    const step = decade * [1, 2, 5, 10].find((multiple) => multiple * decade >= least);
    for (let kernel = Math.ceil(this.start / step) * step; kernel + 0.5 < this.start + this.span; kernel += step) {
      pen.fillText(kernel, this.xOf(kernel + 0.5), labelY + 2);
    }
    pen.textAlign = "left";
  }

  drawValue(pen, value) {
    if (value.last_kernel + 1 < this.start || value.first_kernel > this.start + this.span) return;
    const [x, y, width, height] = this.blockOf(value);
    pen.fillStyle = colour(`${storageClass(value)}-fill`);
    pen.strokeStyle = colour(storageClass(value));
    pen.fillRect(x, y, width, height);
    if (width >= 6) pen.strokeRect(x, y, width, height);
    if (width < 50 || height < 14) return;
    pen.fillStyle = colour("ink");
    const left = Math.max(x, PLOT.left) + 4;
    if (x + width - left > 30) drawClipped(pen, value.name || valueTitle(value), left, y + height / 2, x + width - left - 4);
  }

  // Where kernels are narrower than a few pixels, each step is the most of several, so that the line hides no block.
  drawLiveBytes(pen) {
    const stride = this.kernelWidth >= 4 ? 1 : Math.ceil(16 / this.kernelWidth);
    pen.strokeStyle = colour("ink");
    pen.lineWidth = 1;
    pen.beginPath();
    for (let k = Math.floor(this.start / stride) * stride; k < this.start + this.span; k += stride) {
      const y = this.yOf(Math.max(...this.live.subarray(k, k + stride)));
      pen.lineTo(this.xOf(k), y);
      pen.lineTo(this.xOf(k + stride), y);
    }
    pen.stroke();
  }

  drawPeak(pen) {
    const bytes = this.plan.peak_live_bytes;
    const kernel = this.plan.segments.find((segment) => segment.peak_live_bytes === bytes).peak_kernel;
    const [x, y] = [this.xOf(kernel + 0.5), this.yOf(bytes)];
    pen.fillStyle = pen.strokeStyle = colour("transition");
    pen.setLineDash([6, 4]);
    pen.beginPath();
    pen.moveTo(PLOT.left, y);
    pen.lineTo(this.width, y);
    pen.stroke();
    pen.setLineDash([]);
    pen.beginPath();
    pen.arc(x, y, 4, 0, 2 * Math.PI);
    pen.fill();
    const label = `peak: ${formatBytes(bytes)} alive at kernel ${kernel}`;
    pen.fillText(label, clamp(x, PLOT.left, this.width - PLOT.right - pen.measureText(label).width), PLOT.top / 2);
  }

  drawChosen(pen) {
    const item = this.chosen;
    if (!item || item.offset === null) return;
    pen.strokeStyle = colour("chosen");
    pen.lineWidth = 2;
    pen.strokeRect(...(item.isValue ? this.blockOf(item) : this.block(item.number, 1, 0, this.topBytes)));
  }
}
