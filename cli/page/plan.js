// The report, with its ids turned into references, and the words for what it holds.

function readPlan() {
  const plan = JSON.parse(document.getElementById("report").textContent);
  for (const value of plan.values) Object.assign(value, { isValue: true, writers: [], readers: [], onward: [] });
  for (const value of plan.values) {
    value.from = value.from.map((id) => plan.values[id]);
    for (const source of value.from) source.onward.push(value);
  }
  plan.kernels.forEach((kernel, number) => {
    kernel.number = number;
    kernel.loads = kernel.loads.map((id) => plan.values[id]);
    kernel.stores = kernel.stores.map((id) => plan.values[id]);
    for (const value of kernel.loads) value.readers.push(kernel);
    for (const value of kernel.stores) value.writers.push(kernel);
  });
  for (const transition of plan.transition_list) plan.kernels[transition.kernel].reason = transition.reason;
  return plan;
}

function findKernels(plan, query) {
  const words = query.toLowerCase().split(/\s+/).filter(Boolean);
  if (!words.length) return [];
  return plan.kernels.filter((kernel) => {
    const values = [...kernel.stores, ...kernel.loads.filter((value) => value.role !== "temporary")];
    const names = [kernelKind(kernel), kernel.module, ...kernel.nodes, ...kernel.ops, ...values.map((v) => v.name)];
    const text = names.join(" ").toLowerCase();
    return words.every((word) => text.includes(word));
  });
}

function formatBytes(bytes) {
  const units = ["B", "KiB", "MiB", "GiB"];
  let unit = 0;
  for (; bytes >= 1024 && unit + 1 < units.length; unit++) bytes /= 1024;
  return `${unit ? bytes.toFixed(1) : Math.round(bytes)} ${units[unit]}`;
}

// The name of the value's colour in page.css.
function storageClass(value) {
  return value.storage === "texture" ? `texture${value.texture_dimensions}` : "buffer";
}

function storageText(value) {
  if (value.storage !== "texture") return "buffer";
  const extent = value.texture_extent ? ` of ${value.texture_extent.join("×")}` : "";
  return `${value.texture_dimensions}-D texture${extent}`;
}

function typeText(value) {
  return `${value.dtype} [${value.shape.join(", ")}]`;
}

function valueTitle(value) {
  return `${value.role} ${value.name || value.id}`;
}

function kernelKind(kernel) {
  return kernel.transition ? "transition" : kernel.kind;
}

function kernelTitle(kernel) {
  return `${kernel.number} ${kernelKind(kernel)}`;
}

function kernelSubject(kernel) {
  return kernel.module || kernel.nodes.join(", ") || kernel.stores[0].name || (kernel.loads[0]?.name ?? "");
}

function kernelWork(kernel) {
  return kernel.reason || kernel.ops.map((op) => op.replace(/^aten\.([^.]+).*/, "$1")).join(", ");
}
