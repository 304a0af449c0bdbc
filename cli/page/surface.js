// A canvas that follows its frame's size, draws at most once a frame, and turns the pointer into gestures.

const COLOURS = new Map();

function colour(name) {
  if (!COLOURS.has(name)) COLOURS.set(name, getComputedStyle(document.body).getPropertyValue(`--${name}`).trim());
  return COLOURS.get(name);
}

function clamp(number, least, most) {
  return Math.max(least, Math.min(most, number));
}

// Subclasses have draw(pen), pan(dx, dy), zoom(factor, x, y) and itemAt(x, y), all in CSS pixels.
class Surface {
  constructor(canvas, choose) {
    this.canvas = canvas;
    this.choose = choose;
    this.chosen = null;
    this.pending = false;
    this.measure();
    new ResizeObserver(() => this.measure()).observe(canvas);
    canvas.addEventListener("wheel", (event) => this.scroll(event), { passive: false });
    canvas.addEventListener("pointerdown", (event) => this.drag(event));
  }

  measure() {
    this.width = this.canvas.clientWidth;
    this.height = this.canvas.clientHeight;
    this.redraw();
  }

  redraw() {
    if (this.pending) return;
    this.pending = true;
    requestAnimationFrame(() => {
      this.pending = false;
      this.canvas.width = this.width * devicePixelRatio;
      this.canvas.height = this.height * devicePixelRatio;
      const pen = this.canvas.getContext("2d");
      pen.scale(devicePixelRatio, devicePixelRatio);
      pen.textBaseline = "middle";
      this.draw(pen);
    });
  }

  scroll(event) {
    event.preventDefault();
    const pixels = event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? event.deltaY : event.deltaY * 30;
    this.zoom(Math.exp(-clamp(pixels, -200, 200) / 400), event.offsetX, event.offsetY);
    this.redraw();
  }

  // A press that hardly moves is a click.
  drag(press) {
    if (press.button !== 0 || !press.isPrimary) return;
    const { offsetX, offsetY } = press;
    let last = press;
    let travelled = 0;
    this.canvas.onpointermove = (move) => {
      if (!move.isPrimary) return;
      const [dx, dy] = [move.clientX - last.clientX, move.clientY - last.clientY];
      travelled += Math.hypot(dx, dy);
      last = move;
      this.pan(dx, dy);
      this.redraw();
    };
    this.canvas.onpointerup = this.canvas.onpointercancel = (end) => {
      this.canvas.onpointermove = this.canvas.onpointerup = this.canvas.onpointercancel = null;
      if (end.type === "pointerup" && travelled < 4) this.choose(this.itemAt(offsetX, offsetY));
    };
    this.canvas.setPointerCapture(press.pointerId);
  }
}
