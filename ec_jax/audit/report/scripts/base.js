// The audit's data and DOM helpers. All scripts are concatenated into one module, starting with this one.
// User data enters the page only through text nodes and attributes, never as markup.

const toCamelCase = (id) => id.replace(/-(.)/g, (_, letter) => letter.toUpperCase());
// Every element that has an id: `#save-review` is `ui.saveReview`.
const ui = Object.fromEntries([...document.querySelectorAll("[id]")].map((node) => [toCamelCase(node.id), node]));
const formatCount = (count) => count.toLocaleString("en");

// Falsy children are skipped.
function createElement(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.filter(Boolean));
  return node;
}

const createDiv = (className, ...children) => createElement("div", { className }, ...children);

function decompressJson(node) {
  const text = atob(node.textContent);
  const bytes = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

function showNotice(text) {
  ui.notice.textContent = text;
  ui.notice.hidden = !text;
}

const data = JSON.parse(ui.data.textContent);
const manifest = await decompressJson(ui.compressedManifest);
const plan = await decompressJson(ui.compressedPlan);
const flaggedRows = new Set(manifest.flagged);
const getClassName = (code) => manifest.classes[code] ?? "";
const getGivenLabel = (row) => getClassName(manifest.given[row]);
const getSuggestedLabel = (row) => getClassName(manifest.suggested[row]);
