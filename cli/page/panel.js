// The summary and the side panel. Names from the model enter the document only as text nodes, through `element`.

const LIST_PAGE = 50;

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

// Leaves out the facts that don't apply.
function factRows(facts) {
  const known = Object.entries(facts).filter(([, fact]) => fact !== null && fact !== undefined && fact !== "");
  return known.map(([name, fact]) => element("div", "", element("dt", "", name), element("dd", "", String(fact))));
}

// A long list starts short, and grows when asked.
function titledList(title, items, makeEntry) {
  if (!items.length) return "";
  const list = element("div", "", element("h3", "", `${title} (${items.length})`));
  const more = element("button", "", "Show more");
  let shown = 0;
  more.onclick = () => {
    const batch = items.slice(shown, shown + Math.max(LIST_PAGE, shown));
    shown += batch.length;
    more.before(...batch.map(makeEntry));
    more.hidden = shown === items.length;
  };
  list.append(more);
  more.onclick();
  return list;
}

function showSummary(plan) {
  document.title = `${plan.method} on ${plan.device}, in ${plan.precision}`;
  document.getElementById("title").textContent = document.title;
  const textures = plan.values.filter((value) => value.storage === "texture").length;
  const facts = factRows({
    dispatches: plan.dispatches,
    transitions: plan.transitions,
    segments: plan.segments.length,
    textures: `${textures} of ${plan.values.length} values`,
    "peak memory": formatBytes(plan.peak_bytes),
    activations: formatBytes(plan.activation_bytes),
    "peak live": formatBytes(plan.peak_live_bytes),
    weights: formatBytes(plan.weight_bytes),
    state: formatBytes(plan.state_bytes),
    "in and out": formatBytes(plan.io_bytes),
    costs: plan.costs,
  });
  document.getElementById("summary").append(...facts);
}

class Panel {
  constructor(plan, choose) {
    this.plan = plan;
    this.choose = choose;
    this.details = document.getElementById("details");
    this.lists = document.getElementById("lists");
  }

  link(item) {
    const [value, title, remark] = item.isValue
      ? [item, valueTitle(item), `${typeText(item)}, ${storageText(item)}, ${item.layout}`]
      : [item.stores[0], `${kernelTitle(item)} ${kernelSubject(item)}`, kernelWork(item)];
    const button = element("button", "link", element("i", storageClass(value)), title, element("small", "", remark));
    button.onclick = () => this.choose(item);
    return button;
  }

  links(title, items) {
    return titledList(title, items, (item) => this.link(item));
  }

  // An ATen node with a reason. It leads to the kernel that computes it, if there is one.
  nodeEntry(node) {
    const kernel = this.plan.kernels.find((kernel) => kernel.nodes.includes(node.name));
    const remarks = [node.reason, node.module, node.source].filter(Boolean).map((text) => element("small", "", text));
    const entry = element(kernel ? "button" : "div", "link", `${node.name} (${node.op})`, ...remarks);
    if (kernel) entry.onclick = () => this.choose(kernel);
    return entry;
  }

  showOverview() {
    const plan = this.plan;
    const nodes = (title, items) => titledList(title, items, (node) => this.nodeEntry(node));
    this.lists.replaceChildren(
      element("p", "hint", "Click a kernel, or a block of memory, for its details."),
      titledList("Notes", plan.notes, (note) => element("p", "", note)),
      nodes("Kept off the GPU", plan.cpu_nodes),
      nodes("Left to the slow reference evaluator", plan.reference_nodes),
      nodes("Writes that copy their target", plan.copied_writes),
      this.links("Transitions", plan.kernels.filter((kernel) => kernel.transition)),
    );
  }

  showMatches(kernels) {
    this.lists.replaceChildren(this.links("Matches", kernels) || element("p", "hint", "No kernel matches."));
  }

  showDetails(item) {
    const parts = !item ? [] : item.isValue ? this.describeValue(item) : this.describeKernel(item);
    this.details.replaceChildren(...parts);
    if (item) this.details.parentElement.scrollTop = 0;
  }

  describeKernel(kernel) {
    const facts = factRows({
      reason: kernel.reason,
      module: kernel.module,
      nodes: kernel.nodes.join(", "),
      ops: kernel.ops.join(", "),
      segment: `${kernel.segment}, on ${this.plan.segments[kernel.segment].device}`,
    });
    return [
      element("h3", "", `Kernel ${kernel.number}: ${kernelKind(kernel)}`),
      element("dl", "", ...facts),
      this.links("Loads", kernel.loads),
      this.links("Stores", kernel.stores),
      this.links("Read by", [...new Set(kernel.stores.flatMap((value) => value.readers))]),
    ];
  }

  describeValue(value) {
    const facts = factRows({
      type: typeText(value),
      storage: storageText(value),
      layout: value.layout,
      "axis order": value.order?.join(", "),
      size: formatBytes(value.bytes),
      offset: value.offset,
      kernels: `${value.first_kernel} to ${value.last_kernel}`,
    });
    return [
      element("h3", "", valueTitle(value)),
      element("dl", "", ...facts),
      this.links("Comes from", value.from),
      this.links("Stored by", value.writers),
      this.links("Read by", value.readers),
      this.links("Goes on as", value.onward),
    ];
  }
}
